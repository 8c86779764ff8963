"""The mean and variance over real frames, which batch norm, pooling and normalisation all need."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# A channel that did not vary where it was measured is not blown up when it does later.
_SMALLEST_DEVIATION = 1e-3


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


def divisor(variance: Tensor) -> Tensor:
    """The deviation to standardise by."""
    return torch.where(variance > _SMALLEST_DEVIATION**2, variance, 1.0).sqrt()


def group_moments(batches: Iterable[tuple[Tensor, Tensor, Tensor]], groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean and divisor, as [groups, width], from batches of (x, mask, group of each clip)."""
    sums = None
    for x, mask, group in batches:
        mean, variance = (each.double() for each in masked_moments(x, mask))
        moments = torch.cat([torch.ones_like(mean), mean, variance + mean.square()], dim=1) * mask.sum(1, keepdim=True)
        sums = moments.new_zeros((groups, *moments.shape[1:])) if sums is None else sums
        sums.index_add_(0, group, moments)
    assert sums is not None
    mean, square = sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
    return mean.float(), divisor(square - mean.square()).float()
