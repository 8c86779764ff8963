"""Means and deviations of features: per clip, per speaker, and over the training rows."""

from collections.abc import Iterable

import torch
from torch import Tensor

from speaker_trainers.models.moments import masked_moments

# A channel that did not vary where it was measured is not blown up when it does later.
_SMALLEST_DEVIATION = 1e-3


def divisor(variance: Tensor) -> Tensor:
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
