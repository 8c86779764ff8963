"""Dense layers on a clip's summary."""

from torch import Tensor, nn

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.layers import Dropout
from speaker_trainers.models.pooling import Pooling


class Mlp(nn.Module):
    """Dense layers on one vector per clip. With no layers, the heads read that vector itself."""

    def __init__(self, config: ModelConfig, input_width: int) -> None:
        super().__init__()
        self.pooling = None if config.pools_first else Pooling(config.pooling, input_width)
        self.layers = nn.Sequential()
        for layer in range(config.layers):
            norm = nn.BatchNorm1d(config.width) if config.batch_norm else nn.Identity()
            linear = nn.Linear(config.width if layer else input_width, config.width, bias=not config.batch_norm)
            self.layers.append(nn.Sequential(linear, norm, nn.ReLU(), Dropout(config.dropout)))
        self.width = config.width if config.layers else input_width

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.layers(x[:, 0] if self.pooling is None else self.pooling(x, mask))
