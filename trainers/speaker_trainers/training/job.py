"""What a device is asked to train, and what it answers. No torch: the search's driver imports this."""

from dataclasses import dataclass, field

import numpy as np

from speaker_trainers.config import TrialConfig
from speaker_trainers.tasks.constraints import Constraint, Measurements
from speaker_trainers.tasks.objective import Objective
from speaker_trainers.tasks.targets import Target

# Before a task's name, among a cross-validation's outputs: those for the views of its clips.
VIEW_OUTPUTS = "views/"
# Beside them: the rows of those clips.
VIEWED_ROWS = "/viewed rows"


@dataclass(frozen=True)
class FitRows:
    """Rows to train and validate on. Labels are encoded, by corpus row, and NaN on every other row.

    Without validation rows, a fit trains for all its epochs and keeps the last weights.
    """

    train: np.ndarray
    validation: np.ndarray
    targets: dict[str, Target]
    labels: dict[str, np.ndarray]
    # An integer per corpus row. Without them, each clip counts as a speaker of its own.
    speakers: np.ndarray | None = None
    # An integer per corpus row for its accent and gender together, which oversampling needs.
    strata: np.ndarray | None = None
    # With these, the fit is a cross-validation: a network for each, which is judged on that fold's validation rows.
    # `labels` must then cover all of those rows.
    folds: tuple["FitRows", ...] = ()

    @property
    def parts(self) -> tuple["FitRows", ...]:
        """The rows of each network that the fit trains."""
        return self.folds or (self,)


@dataclass(frozen=True)
class Job:
    """One network to train. `objective` is the validation metric that decides which epoch is best."""

    config: TrialConfig
    seed: int
    objective: Objective = field(default_factory=Objective)
    # A former trial's `best_weights()` to start from.
    initial_weights: bytes | None = None
    # A network that violates one is not trained.
    constraints: tuple[Constraint, ...] = ()
    # What the constraints need to know of the rest of the model, such as the encoder.
    measurements: Measurements = field(default_factory=Measurements)


# One epoch's `train_loss`, `learning_rate` and validation metrics.
Epoch = dict[str, float]


@dataclass(frozen=True)
class Failure:
    """What ended a fit. The exception is not kept, since its traceback would keep the fit's tensors and graph."""

    kind: type[Exception]
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(type(error), str(error))

    def __str__(self) -> str:
        return f"{self.kind.__name__}: {self.message}"[:1000]
