"""A small x-vector network: dilated convolutions over time, then the mean and deviation of the real frames."""

import torch
from torch import nn


class XVector(nn.Module):
    def __init__(self, input_width, hidden, blocks, dropout):
        super().__init__()
        widths = [input_width] + [hidden] * blocks
        self.convolutions = nn.ModuleList(
            nn.Conv1d(widths[block], hidden, kernel_size=3, dilation=2**block, padding="same")
            for block in range(blocks)
        )
        self.dropout = nn.Dropout(dropout)
        # How many values `forward` returns for each clip. The platform adds a head for each task.
        self.width = 2 * hidden

    def forward(self, frames, mask):
        """`frames` is [clips, frames, input_width]. `mask` is [clips, frames], and false on padding."""
        x, real = frames.transpose(1, 2), mask.unsqueeze(1)
        for convolution in self.convolutions:
            x = torch.relu(convolution(x)) * real
        count = real.sum(dim=2)
        mean = x.sum(dim=2) / count
        variance = ((x - mean.unsqueeze(2)) * real).square().sum(dim=2) / count
        return self.dropout(torch.cat([mean, (variance + 1e-5).sqrt()], dim=1))


def build(input_width, hidden, blocks, dropout=0.0):
    """Called with the width of the features, and with the `options` that a trial drew."""
    return XVector(input_width, hidden, blocks, dropout)
