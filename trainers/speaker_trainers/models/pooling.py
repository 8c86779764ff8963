"""From a sequence to one vector per clip."""

import torch
from torch import Tensor, nn


class Pooling(nn.Module):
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
        if self.attention is None:
            shares = mask / mask.sum(dim=1, keepdim=True)
        else:
            shares = self.attention(x).float().masked_fill(mask == 0, -torch.inf).softmax(dim=1)
        with torch.autocast(x.device.type, enabled=False):
            x, shares = x.float(), shares.transpose(1, 2)
            mean = shares @ x
            if not self.with_deviation:
                return mean[:, 0]
            deviation = (shares @ (x - mean).square() + 1e-5).sqrt()
        return torch.cat([mean, deviation], dim=2)[:, 0]
