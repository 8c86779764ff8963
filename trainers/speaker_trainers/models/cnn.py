"""Convolutions over time."""

from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.layers import Dropout, MaskedBatchNorm
from speaker_trainers.models.sequence import SequenceBackbone

_HALVING_LAYERS = 3


class Convolution(nn.Module):
    def __init__(self, config: ModelConfig, input_width: int, *, kernel: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.convolution = nn.Conv2d(
            input_width, config.width, (1, kernel), (1, stride), (0, kernel // 2), bias=not config.batch_norm
        )
        self.norm = MaskedBatchNorm(config.width) if config.batch_norm else None
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        # As an image of height 1, [clips, frames, width] is already channels-last: nothing is transposed in memory.
        x = self.convolution((x * mask.to(x.dtype)).unsqueeze(1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        mask = mask[:, :: self.stride]
        if self.norm is not None:
            x = self.norm(x, mask)
        return self.dropout(functional.relu(x)), mask


def convolutions(config: ModelConfig, input_width: int) -> list[nn.Module]:
    return [
        Convolution(
            config,
            config.width if layer else input_width,
            kernel=3 if layer else 5,
            stride=2 if layer < _HALVING_LAYERS else 1,
        )
        for layer in range(config.layers)
    ]


def cnn(config: ModelConfig, input_width: int) -> nn.Module:
    return SequenceBackbone(config, convolutions(config, input_width))
