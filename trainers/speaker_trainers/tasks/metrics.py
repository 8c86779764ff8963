"""Scores of encoded predictions against encoded labels."""

from collections.abc import Mapping

import numpy as np

from speaker_trainers.tasks.objective import RELATIVE_ERROR
from speaker_trainers.tasks.targets import Target


def clip_errors(target: Target, truth: np.ndarray, predicted: np.ndarray | float) -> np.ndarray:
    return (truth != predicted).astype(float) if target.classes else np.abs(truth - predicted)


def blending_loss(target: Target, truth: np.ndarray, outputs: np.ndarray) -> float:
    """What blends are ranked on: the mean absolute error, or the Brier score, since accuracy is too coarse."""
    known = ~np.isnan(truth)
    return float(clip_blending_losses(target, truth[known], outputs[known]).mean())


def clip_blending_losses(target: Target, truth: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For outputs of [..., clips, outputs], whose clips all have a label."""
    if not target.classes:
        return np.abs(outputs[..., 0] - truth)
    errors = outputs - (truth[:, None] == np.arange(outputs.shape[-1]))
    return np.einsum("...c,...c->...", errors, errors)


def task_metrics(target: Target, truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Over labelled clips only. Precision, recall and F1 are unweighted means over the classes in `truth`."""
    known = ~np.isnan(truth)
    truth, predicted = truth[known], predicted[known]
    errors = clip_errors(target, truth, predicted)
    baseline_error = clip_errors(target, truth, target.baseline).sum()
    # If the baseline makes no mistake, its error counts as one mistake, to avoid dividing by zero.
    relative = {RELATIVE_ERROR: float(errors.sum() / (baseline_error or 1.0))}
    if not target.classes:
        return {"mae": float(errors.mean()), "rmse": float(np.sqrt((errors**2).mean())), **relative}
    size = int(max(truth.max(), predicted.max())) + 1
    actual, claimed, right = (
        np.bincount(each.astype(int), minlength=size) for each in (truth, predicted, truth[errors == 0])
    )
    claimed, right, actual = claimed[actual > 0], right[actual > 0], actual[actual > 0]
    return {
        "accuracy": float(1 - errors.mean()),
        "precision": float((right / claimed.clip(min=1)).mean()),
        "recall": float((right / actual).mean()),
        "f1": float((2 * right / (actual + claimed)).mean()),
        **relative,
    }


def all_metrics(
    targets: Mapping[str, Target], truth: Mapping[str, np.ndarray], predicted: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """`TASK_METRIC` for each predicted task, and the default objective."""
    metrics = {
        f"{task}_{name}": value
        for task in predicted
        for name, value in task_metrics(targets[task], truth[task], predicted[task]).items()
    }
    return {RELATIVE_ERROR: float(np.mean([metrics[f"{task}_{RELATIVE_ERROR}"] for task in predicted])), **metrics}
