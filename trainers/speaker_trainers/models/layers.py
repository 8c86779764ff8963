"""Layers that ignore padding and draw from their own trial's random generator.

Sequences are [clips, frames, width], padded at the end. Masks are [clips, frames, 1] with 1 on real frames.
"""

import torch
from torch import Tensor, nn

from speaker_trainers.config import AugmentationConfig
from speaker_trainers.models.moments import masked_moments

_MASKS = 2


class RandomLayer(nn.Module):
    """A layer that draws random numbers from its own trial's generator, which the training step sets."""

    generator: torch.Generator | None = None

    def uniform(self, *shape: int, device: torch.device) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=device)


class Dropout(RandomLayer):
    """Drops the same channels in every frame of a clip, so that the amount of padding does not change the draws."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        kept = self.uniform(x.shape[0], *[1] * (x.dim() - 2), x.shape[-1], device=x.device).ge_(self.rate)
        return x * kept.div_(1 - self.rate).to(x.dtype)


class MaskedBatchNorm(nn.Module):
    """Batch norm whose statistics leave out the padding."""

    running_mean: Tensor
    running_variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_variance", torch.ones(width))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_variance
        if self.training:
            moments = masked_moments(x.flatten(0, -2)[None], mask.reshape(1, -1, 1))
            mean, variance = (each.flatten() for each in moments)
            self.running_mean.lerp_(mean.detach(), 0.1)
            self.running_variance.lerp_(variance.detach(), 0.1)
        scale = self.weight * (variance + 1e-5).rsqrt()
        return torch.addcmul((self.bias - mean * scale).to(x.dtype), x, scale.to(x.dtype))


class Standardize(nn.Module):
    """Shifts and scales each channel by statistics of the training rows."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


class LayerMix(nn.Module):
    """A learned weighted mean of an encoder's layers, which lie side by side in each frame."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unflatten(2, (len(self.logits), -1)) * self.logits.softmax(dim=0)[:, None]).sum(dim=2)


class Pooling(nn.Module):
    """The mean of a clip's real frames: plain, with their deviation, or weighted by attention."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.with_deviation = kind == "mean_std"
        self.width = width * 2 if self.with_deviation else width
        self.attention = (
            nn.Sequential(nn.Linear(width, 64), nn.Tanh(), nn.Linear(64, 1, bias=False))
            if kind == "attention"
            else None
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mean, variance = masked_moments(x, mask) if self.attention is None else self._attended_moments(x, mask)
        return (torch.cat([mean, (variance + 1e-5).sqrt()], dim=2) if self.with_deviation else mean)[:, 0]

    def _attended_moments(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        assert self.attention is not None
        shares = self.attention(x).float().masked_fill(mask == 0, -torch.inf).softmax(dim=1).mT
        with torch.autocast(x.device.type, enabled=False):
            mean = shares @ x.float()
            return mean, shares @ (x - mean).square()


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
