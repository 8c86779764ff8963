"""The built-in backbones that are trained from scratch: MLP, CNN, 2-D CNN, LSTM and CNN with LSTM.

A backbone maps frames and their mask to one vector per clip, and has that vector's size as its `width`. The ones that
start from ImageNet weights are in `imagenet`.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.layers import Dropout, MaskedBatchNorm, Pooling

# Only the first layers of a CNN halve the number of frames.
_HALVING_LAYERS = 3
_FEWEST_CHANNELS = 4
_FIRST_CHANNELS = 16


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


class SequenceBackbone(nn.Module):
    """Runs its stages in order, then pools over time."""

    def __init__(self, config: ModelConfig, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.pooling = Pooling(config.pooling, config.width)
        self.width = self.pooling.width

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for stage in self.stages:
            x, mask = stage(x, mask)
        return self.pooling(x, mask)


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
            # The width doubles with each layer, up to the model's.
            layers_after = config.layers - 1 - layer
            width = max(_FEWEST_CHANNELS, config.width // 2**layers_after)
            kernel, stride = 3, 1
        else:
            width = config.width
            kernel = 5 if layer == 0 else 3
            stride = 2 if layer < _HALVING_LAYERS else 1
        stages.append(Convolution(config, input_width, width, kernel=kernel, stride=stride))
        input_width = width
    return stages


def cnn(config: ModelConfig, input_width: int) -> nn.Module:
    return SequenceBackbone(config, convolutions(config, input_width))


class PlaneConvolution(nn.Module):
    """One block over time and frequency. In its input and output, a frame holds each bin's channels in turn."""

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
        stride = 2 if layer < _HALVING_LAYERS else 1
        wider = min(config.width, _FIRST_CHANNELS * 2**layer)
        stages.append(PlaneConvolution(config, channels, wider, stride=stride))
        bins, channels = math.ceil(bins / stride), wider
    return SequenceBackbone(config, [*stages, Projection(config, bins * channels)])


class Recurrence(nn.Module):
    """One LSTM layer and its dropout. cuDNN's own dropout between layers has a state that all trials would share."""

    def __init__(self, config: ModelConfig, input_width: int, *, stacked_frames: int = 1) -> None:
        super().__init__()
        self.stacked_frames = stacked_frames
        self.lstm = nn.LSTM(input_width * stacked_frames, config.width, batch_first=True)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self.stacked_frames > 1:
            x = functional.pad(x * mask, (0, 0, 0, -x.shape[1] % self.stacked_frames))
            x = x.reshape(x.shape[0], -1, x.shape[2] * self.stacked_frames)
            mask = mask[:, :: self.stacked_frames]
        # Autocast may run cuDNN's LSTM in float16, whose gradients vanish without loss scaling.
        with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
            x, _ = self.lstm(x.float())
        return self.dropout(x), mask


def lstm(config: ModelConfig, input_width: int) -> nn.Module:
    first = Recurrence(config, input_width, stacked_frames=config.stacked_frames)
    return SequenceBackbone(config, [first, *(Recurrence(config, config.width) for _ in range(config.layers - 1))])


def cnn_lstm(config: ModelConfig, input_width: int) -> nn.Module:
    stages = convolutions(config, input_width)
    return SequenceBackbone(config, [*stages, *(Recurrence(config, config.width) for _ in range(config.lstm_layers))])
