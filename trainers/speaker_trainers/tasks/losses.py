"""The weighted sum of each task's loss."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from speaker_trainers.config import TaskConfig
from speaker_trainers.tasks.targets import Target


def task_loss(config: TaskConfig, target: Target, outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over clips that have a label. Masks rather than selects, so that shapes stay fixed in a graph."""
    known = ~labels.isnan()
    labels = labels.nan_to_num(0.0)
    if target.classes:
        losses = functional.cross_entropy(outputs.float(), labels.long(), reduction="none")
    else:
        errors = outputs[:, 0].float() - (labels - target.mean) / target.deviation
        losses = errors.square() if config.loss == "mse" else errors.abs()
    return (losses * known).sum() / known.sum().clamp(min=1)


def total_loss(
    configs: Mapping[str, TaskConfig],
    targets: Mapping[str, Target],
    outputs: Mapping[str, Tensor],
    labels: Mapping[str, Tensor],
) -> Tensor:
    losses = [
        config.weight * task_loss(config, targets[task], outputs[task], labels[task])
        for task, config in configs.items()
    ]
    return torch.stack(losses).sum()
