"""Names of metrics, and which way each is better. Light enough to import before anything has started."""

from collections.abc import Mapping

# Mean over tasks of the error divided by the no-audio baseline's error. Below 1 beats the baseline.
RELATIVE_ERROR = "relative_error"
REGRESSION_METRICS = ("mae", "rmse")
CLASSIFICATION_METRICS = ("accuracy", "precision", "recall", "f1")


def is_maximised(objective: str) -> bool:
    return objective.rpartition("_")[2] in CLASSIFICATION_METRICS


def cost(metrics: Mapping[str, float], objective: str) -> float:
    """The objective, signed so that lower is better."""
    return -metrics[objective] if is_maximised(objective) else metrics[objective]
