"""A backbone made of stages that each turn a masked sequence into another, then pooling."""

from collections.abc import Sequence

from torch import Tensor, nn

from speaker_trainers.config import ModelConfig
from speaker_trainers.models.pooling import Pooling


class SequenceBackbone(nn.Module):
    """Runs its stages in order, then pools over time."""

    def __init__(self, config: ModelConfig, stages: Sequence[nn.Module]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.pooling = Pooling(config.pooling, config.width)
        self.width = self.pooling.width

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for stage in self.stages:
            x, mask = stage(x, mask)
        return self.pooling(x, mask)
