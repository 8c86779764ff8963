"""From the backbone's vector to each task's outputs."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from speaker_trainers.config import TrialConfig
from speaker_trainers.tasks.targets import Target


class Heads(nn.Module):
    """One output layer for each task. With `head_width`, a classification gets a hidden layer too."""

    def __init__(self, config: TrialConfig, targets: Mapping[str, Target], width: int) -> None:
        super().__init__()
        # Sorted, so that the layout of the heads does not depend on how a config was written down.
        tasks, hidden = sorted(config.tasks), config.model.head_width
        self.deep_tasks = [task for task in tasks if hidden and targets[task].classes]
        self.deep = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, targets[task].outputs))
            for task in self.deep_tasks
        )
        # The linear heads are one product.
        linear_tasks = (task for task in tasks if task not in self.deep_tasks)
        self.sizes = {task: targets[task].head_size(config.tasks[task].loss) for task in linear_tasks}
        self.linear = nn.Linear(width, sum(self.sizes.values())) if self.sizes else None

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        linear = self.linear(x).split(list(self.sizes.values()), dim=1) if self.linear else ()
        return dict(zip([*self.sizes, *self.deep_tasks], [*linear, *(head(x) for head in self.deep)], strict=True))


class Readout(nn.Module):
    """Turns each task's head into its outputs, in float64: class probabilities, or one column in the label's units.

    Where a head is not finite, its outputs are NaN.
    """

    def __init__(self, config: TrialConfig, targets: Mapping[str, Target]) -> None:
        super().__init__()
        self.tasks = {task: (targets[task], settings.scale) for task, settings in config.tasks.items()}

    def forward(self, heads: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {task: read_head(heads[task], target, scale) for task, (target, scale) in self.tasks.items()}


def read_head(head: Tensor, target: Target, scale: str) -> Tensor:
    """Undoes `Target.scaled`. A number stays within the range of the training labels."""
    head = torch.where(head.isfinite(), head, torch.nan).double()
    if target.classes:
        return head.softmax(dim=1)
    bins = target.bins(scale)
    if head.shape[1] > 1:
        scaled = head.softmax(dim=1) @ torch.from_numpy(bins).to(head.device)[:, None]
    else:
        scaled = head.clamp(float(bins[0]), float(bins[-1]))
    offsets = scaled * target.deviation
    if scale == "log":
        return (1 + target.mean) * torch.exp(offsets / (1 + target.mean)) - 1
    return target.mean + offsets
