"""From a sequence to one vector per clip."""

import torch
from torch import Tensor, nn

from speaker_trainers.models.moments import masked_moments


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
