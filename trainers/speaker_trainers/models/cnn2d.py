"""Convolutions over time and frequency."""

from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.layers import Dropout, MaskedBatchNorm
from speaker_trainers.models.sequence import SequenceBackbone

_FIRST_CHANNELS = 16
_HALVING_LAYERS = 3


class PlaneConvolution(nn.Module):
    """A frame holds its bins one after another, each with its channels."""

    def __init__(self, config: ModelConfig, input_channels: int, channels: int, *, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.convolution = nn.Conv2d(input_channels, channels, 3, stride, 1, bias=not config.batch_norm)
        self.norm = MaskedBatchNorm(channels) if config.batch_norm else None

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        planes = (x * mask.to(x.dtype)).unflatten(2, (-1, self.convolution.in_channels)).permute(0, 3, 1, 2)
        x, mask = self.convolution(planes).permute(0, 2, 3, 1), mask[:, :: self.stride]
        if self.norm is not None:
            x = self.norm(x, mask[:, :, None].expand(-1, -1, x.shape[2], -1))
        return functional.relu(x).flatten(2), mask


class Projection(nn.Module):
    """A dense layer on each frame, from its channels at every frequency to the width of the model."""

    def __init__(self, config: ModelConfig, input_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(input_width, config.width), nn.ReLU(), Dropout(config.dropout))

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers(x), mask


def cnn2d(config: ModelConfig, input_width: int) -> nn.Module:
    stages: list[nn.Module] = []
    bins, channels = input_width, 1
    for layer in range(config.layers):
        stride, wider = 2 if layer < _HALVING_LAYERS else 1, min(config.width, _FIRST_CHANNELS << layer)
        stages.append(PlaneConvolution(config, channels, wider, stride=stride))
        bins, channels = -(-bins // stride), wider
    return SequenceBackbone(config, [*stages, Projection(config, bins * channels)])
