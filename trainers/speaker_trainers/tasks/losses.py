"""The weighted sum of each task's loss. Missing labels are masked, not selected, so that shapes stay fixed in a graph.

A clip has one label, or under mixup two: `rows` and `shares` are [labels per clip, clips].
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config import TaskConfig, TrialConfig
from speaker_trainers.tasks.targets import Target, loss_problem

_TINY = 1e-8
# In deviations of the label.
_DISTRIBUTION_BLUR = 0.3


class TaskLoss(nn.Module):
    """One task's loss. It holds every row's label on the device, so a batch is only row numbers."""

    labels: Tensor
    row_weights: Tensor
    bins: Tensor

    def __init__(self, config: TaskConfig, target: Target, labels: np.ndarray, train: np.ndarray) -> None:
        super().__init__()
        self.config, self.target = config, target
        row_weights = np.zeros(len(labels))
        known = train[~np.isnan(labels[train])]
        row_weights[known] = 1
        if target.classes and config.class_weights == "balanced":
            _, classes, counts = np.unique(labels[known], return_inverse=True, return_counts=True)
            row_weights[known] = len(known) / counts[classes]
        if not target.classes:
            labels = target.scaled(labels, config.scale)
        labels = np.where(row_weights > 0, labels, 0)
        kind = torch.int64 if target.classes else torch.float32
        self.register_buffer("labels", torch.tensor(labels).to(kind), persistent=False)
        self.register_buffer("row_weights", torch.tensor(row_weights, dtype=torch.float32), persistent=False)
        if config.loss == "distribution":
            bins = target.bins(config.scale)
            self.blur = max(_DISTRIBUTION_BLUR, float(bins[1] - bins[0]))
            self.register_buffer("bins", torch.tensor(bins, dtype=torch.float32), persistent=False)

    def forward(self, outputs: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        """The weighted mean over clips that have a label."""
        labels, weights, outputs = self.labels[rows], self.row_weights[rows] * shares, outputs.float()
        if self.target.classes:
            smoothing = self.config.label_smoothing
            losses = torch.stack(
                [
                    functional.cross_entropy(outputs, each, reduction="none", label_smoothing=smoothing)
                    for each in labels
                ]
            )
        else:
            losses = self._of_numbers(outputs, (labels * weights).sum(dim=0) / weights.sum(dim=0).clamp(min=_TINY))
        return (losses * weights).sum() / weights.sum().clamp(min=_TINY)

    def _of_numbers(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.config.loss == "distribution":
            blurred = (((self.bins - labels[:, None]) / self.blur).square() / -2).softmax(dim=1)
            return functional.cross_entropy(outputs, blurred, reduction="none")
        errors = (outputs[:, 0] - labels) * (self.target.deviation if self.config.scale == "raw" else 1)
        return errors.square() if self.config.loss == "mse" else errors.abs()


class TotalLoss(nn.Module):
    """The sum of the tasks' losses, under fixed or learned weights."""

    def __init__(
        self, config: TrialConfig, targets: Mapping[str, Target], labels: Mapping[str, np.ndarray], train: np.ndarray
    ) -> None:
        """`train` holds each row as often as an epoch does."""
        super().__init__()
        self.tasks = dict(sorted(config.tasks.items()))
        for task, each in self.tasks.items():
            if problem := loss_problem(each.loss, bool(targets[task].classes)):
                raise ValueError(f"{task}: {problem}")
        self.losses = nn.ModuleList(
            TaskLoss(each, targets[task], labels[task], train) for task, each in self.tasks.items()
        )
        learned = config.training.loss_weights == "learned"
        self.log_uncertainties = nn.Parameter(torch.zeros(len(self.tasks))) if learned else None

    def forward(self, outputs: Mapping[str, Tensor], rows: Tensor, shares: Tensor) -> Tensor:
        pairs = zip(self.tasks, self.losses, strict=True)
        losses = torch.stack([self.tasks[task].weight * loss(outputs[task], rows, shares) for task, loss in pairs])
        if self.log_uncertainties is not None:
            # A batch without labels for a task says nothing about its uncertainty.
            losses = losses * (-self.log_uncertainties).exp() + self.log_uncertainties * (losses > 0)
        return losses.sum()
