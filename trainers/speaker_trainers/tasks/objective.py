"""What a search optimises. Light enough to import before anything has started."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

# Mean over tasks of the error divided by the no-audio baseline's error. Below 1 beats the baseline.
RELATIVE_ERROR = "relative_error"
# In milliseconds. It is measured of a whole trial, so it never ranks epochs.
LATENCY = "latency"
# Before the name of a metric over all training and validation speakers, each predicted by the fold that held it out.
CROSS_VALIDATED = "cross_validated_"
REGRESSION_METRICS = ("mae", "rmse")
CLASSIFICATION_METRICS = ("accuracy", "precision", "recall", "f1")


@dataclass(frozen=True)
class Objective:
    """A metric by which epochs, trials and models are ranked. `Objective()` is the relative error over all tasks.

    `Objective("f1", "age_group")` has the name `age_group_f1`, which is its key among an epoch's metrics.
    """

    metric: str = RELATIVE_ERROR
    # None for a metric of all the tasks together.
    task: str | None = None

    @classmethod
    def named(cls, name: str) -> "Objective":
        """The inverse of `name`. What does not end in a task's metric, such as `train_loss`, belongs to no task."""
        for metric in (RELATIVE_ERROR, *REGRESSION_METRICS, *CLASSIFICATION_METRICS):
            if name.endswith(f"_{metric}"):
                return cls(metric, task=name.removesuffix(f"_{metric}"))
        return cls(name)

    @property
    def name(self) -> str:
        return self.metric if self.task is None else f"{self.task}_{self.metric}"

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        return "maximize" if self.metric in CLASSIFICATION_METRICS else "minimize"

    @property
    def is_maximised(self) -> bool:
        return self.direction == "maximize"

    def cost(self, metrics: Mapping[str, float]) -> float:
        """Its value among `metrics`, signed so that lower is better. It is the cross-validated one if there is one."""
        value = metrics.get(CROSS_VALIDATED + self.name, metrics[self.name])
        return -value if self.is_maximised else value

    def for_tasks(self, trained_tasks: Collection[str]) -> "Objective":
        """What judges a network of just these tasks: this objective, or the default one if it lacks this one's task."""
        return self if self.task is None or self.task in trained_tasks else Objective()

    def __str__(self) -> str:
        return self.name
