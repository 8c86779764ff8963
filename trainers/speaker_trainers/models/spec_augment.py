"""SpecAugment's time and frequency masks, on standardised features, where 0 is the mean."""

import torch
from torch import Tensor

from speaker_trainers.config import AugmentationConfig
from speaker_trainers.models.layers import RandomLayer

_MASKS = 2


class SpecAugment(RandomLayer):
    """While training, zeroes two random stretches of time and two bands of channels in each clip."""

    def __init__(self, config: AugmentationConfig) -> None:
        super().__init__()
        self.time_mask, self.frequency_mask = config.time_mask, config.frequency_mask

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.training and self.time_mask:
            places = (torch.arange(x.shape[1], device=x.device) + 0.5) / mask.sum(dim=1)
            x = x * self._outside_masks(places, self.time_mask)[:, :, None]
        if self.training and self.frequency_mask:
            places = ((torch.arange(x.shape[2], device=x.device) + 0.5) / x.shape[2]).expand(len(x), -1)
            x = x * self._outside_masks(places, self.frequency_mask)[:, None]
        return x

    def _outside_masks(self, places: Tensor, widest: float) -> Tensor:
        """For [clips, places] between 0 and 1."""
        width, start = self.uniform(2, _MASKS, len(places), 1, device=places.device)
        width = width * widest
        start = start * (1 - width)
        return ((places < start) | (places >= start + width)).all(dim=0)
