"""The mean and variance over real frames, which batch norm, pooling and normalisation all need."""

from typing import Any

import torch
from torch import Tensor


def masked_moments(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Of each clip, as float32 [clips, 1, width]."""
    with torch.autocast(x.device.type, enabled=False):
        return _MaskedMoments.apply(x, mask)


class _MaskedMoments(torch.autograd.Function):
    """In the frames' own precision, and back in two passes: left to autograd, this was half of a CNN's step."""

    @staticmethod
    def forward(context: Any, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        counts, mask = mask.sum(dim=1, keepdim=True), mask.to(x.dtype)
        mean = (mask.mT @ x) / counts
        centred = x - mean.to(x.dtype)
        context.save_for_backward(centred, mask, counts)
        return mean, (mask.mT @ centred.square()) / counts

    @staticmethod
    def backward(context: Any, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, None]:
        centred, mask, counts = context.saved_tensors
        offset, slope = ((each / counts).to(centred.dtype) for each in (of_mean, 2 * of_variance))
        return torch.addcmul(offset, centred, slope).mul_(mask), None
