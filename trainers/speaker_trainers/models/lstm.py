"""LSTMs, alone or after convolutions."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.cnn import convolutions
from speaker_trainers.models.layers import Dropout
from speaker_trainers.models.sequence import SequenceBackbone


class Recurrence(nn.Module):
    """One layer at a time, because cuDNN's dropout between layers has a random state that all trials would share."""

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
