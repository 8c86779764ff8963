"""The weighted sum of each task's loss. Missing labels are masked, not selected, so that shapes stay fixed in a graph.

A clip has one label, or under mixup two: `rows` and `shares` are [labels per clip, clips].
"""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from speaker_trainers.config import TaskConfig, TrialConfig
from speaker_trainers.tasks.targets import Target, loss_problem

_TINY = 1e-8
# In deviations of the label.
_DISTRIBUTION_BLUR = 0.3


class TaskLoss(nn.Module):
    """One task's loss. It holds every row's label on the device, so a batch is only row numbers."""

    labels: Tensor
    row_weights: Tensor
    # What an error of 1 in the head's output counts as.
    unit: Tensor
    bins: Tensor
    blur: Tensor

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
        unit = target.deviation if config.scale == "raw" else 1.0
        self.register_buffer("unit", torch.tensor([unit], dtype=torch.float32), persistent=False)
        if config.loss == "distribution":
            bins = target.bins(config.scale)
            blur = max(_DISTRIBUTION_BLUR, float(bins[1] - bins[0]))
            self.register_buffer("bins", torch.tensor(bins[None], dtype=torch.float32), persistent=False)
            self.register_buffer("blur", torch.tensor([[blur]]), persistent=False)

    @classmethod
    def of_folds(cls, losses: Sequence["TaskLoss"]) -> "TaskLoss":
        """One task's losses in several folds as one, which takes [..., folds, clips] and gives [..., folds].

        Row `r` of fold `f` is row `f * corpus rows + r`.
        """
        joined = copy.deepcopy(losses[0])
        for name, _ in losses[0].named_buffers():
            join = torch.cat if name in ("labels", "row_weights") else torch.stack
            setattr(joined, name, join([loss.get_buffer(name) for loss in losses]))
        return joined

    def forward(self, outputs: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        """The weighted mean over clips that have a label."""
        labels, weights, outputs = self.labels[rows], self.row_weights[rows] * shares, outputs.float()
        clip_weights = weights.sum(dim=0)
        if self.target.classes:
            losses = (self._of_classes(outputs, labels) * weights).sum(dim=0)
        else:
            mixed_labels = (labels * weights).sum(dim=0) / clip_weights.clamp(min=_TINY)
            losses = self._of_numbers(outputs, mixed_labels) * clip_weights
        return losses.sum(dim=-1) / clip_weights.sum(dim=-1).clamp(min=_TINY)

    def _of_classes(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy for each of a clip's labels."""
        surprises = -outputs.log_softmax(dim=-1)
        losses = surprises.gather(-1, labels.movedim(0, -1)).movedim(-1, 0)
        smoothing = self.config.label_smoothing
        return losses.lerp(surprises.mean(dim=-1), smoothing) if smoothing else losses

    def _of_numbers(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.config.loss == "distribution":
            blurred = (((self.bins - labels[..., None]) / self.blur).square() / -2).softmax(dim=-1)
            return -(outputs.log_softmax(dim=-1) * blurred).sum(dim=-1)
        errors = (outputs.squeeze(-1) - labels) * self.unit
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
