"""Convolutions over time."""

from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.layers import Dropout, MaskedBatchNorm
from speaker_trainers.models.sequence import SequenceBackbone

_HALVING_LAYERS = 3
_FEWEST_CHANNELS = 4


class Convolution(nn.Module):
    """One block over time: convolution, batch norm, ReLU, halving by stride or pooling, and dropout."""

    def __init__(self, config: ModelConfig, input_width: int, width: int, *, kernel: int, stride: int) -> None:
        super().__init__()
        self.stride, self.pools = stride, config.convolution == "pooled"
        self.convolution = nn.Conv2d(
            input_width, width, (1, kernel), (1, stride), (0, kernel // 2), bias=not config.batch_norm
        )
        self.norm = MaskedBatchNorm(width) if config.batch_norm else None
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        # As an image of height 1, [clips, frames, width] is already channels-last: nothing is transposed in memory.
        x = self.convolution((x * mask.to(x.dtype)).unsqueeze(1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        mask = mask[:, :: self.stride]
        if self.norm is not None:
            x = self.norm(x, mask)
        x = functional.relu(x)
        if self.pools:
            x = functional.pad(x * mask.to(x.dtype), (0, 0, 0, x.shape[1] % 2))
            x, mask = x.unflatten(1, (-1, 2)).amax(dim=2), mask[:, ::2]
        return self.dropout(x), mask


def convolutions(config: ModelConfig, input_width: int) -> list[nn.Module]:
    stages: list[nn.Module] = []
    for layer in range(config.layers):
        if config.convolution == "pooled":
            width, kernel, stride = max(_FEWEST_CHANNELS, config.width >> (config.layers - 1 - layer)), 3, 1
        else:
            width, kernel, stride = config.width, 3 if layer else 5, 2 if layer < _HALVING_LAYERS else 1
        stages.append(Convolution(config, input_width, width, kernel=kernel, stride=stride))
        input_width = width
    return stages


def cnn(config: ModelConfig, input_width: int) -> nn.Module:
    return SequenceBackbone(config, convolutions(config, input_width))
