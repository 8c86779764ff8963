"""Front end, backbone and one head per task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speaker_trainers.config import ModelConfig, TrialConfig
from speaker_trainers.features.front_end import FrontEnd
from speaker_trainers.models.cnn import cnn
from speaker_trainers.models.layers import Standardize
from speaker_trainers.models.lstm import cnn_lstm, lstm
from speaker_trainers.models.mlp import Mlp
from speaker_trainers.models.pooling import Pooling
from speaker_trainers.tasks.targets import Target

# Each makes a module that maps (sequence, mask) to [clips, module.width].
BACKBONES: dict[str, Callable[[ModelConfig, int], Any]] = {"mlp": Mlp, "cnn": cnn, "lstm": lstm, "cnn_lstm": cnn_lstm}


class Network(nn.Module):
    def __init__(self, config: TrialConfig, targets: Mapping[str, Target], cached_widths: Sequence[int]) -> None:
        super().__init__()
        self.front_end = FrontEnd(config.features, cached_widths)
        self.summary = Pooling(config.model.pooling, self.front_end.width) if config.model.pools_first else None
        width = (self.summary or self.front_end).width
        self.standardize = Standardize(width)
        self.backbone = BACKBONES[config.model.backbone](config.model, width)
        # Sorted, so that the layout of the heads does not depend on how a config was written down.
        self.outputs = {task: targets[task].outputs for task in sorted(config.tasks)}
        self.heads = nn.Linear(self.backbone.width, sum(self.outputs.values()))

    @torch.no_grad()
    def derive(self, cached: Sequence[Tensor], mask: Tensor) -> tuple[Tensor, Tensor]:
        """The part with nothing to learn. A summary comes out as a sequence of one frame."""
        x = self.front_end(cached, mask)
        return (x, mask) if self.summary is None else (self.summary(x, mask)[:, None], mask[:, :1])

    def forward(self, x: Tensor, mask: Tensor) -> dict[str, Tensor]:
        outputs = self.heads(self.backbone(self.standardize(x), mask))
        return dict(zip(self.outputs, outputs.split(list(self.outputs.values()), dim=1), strict=True))
