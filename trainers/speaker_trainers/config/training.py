"""Settings of the losses and the optimiser."""

from typing import Literal, Self

from pydantic import Field, model_validator

from speaker_trainers.config.section import FieldError, Section
from speaker_trainers.config.solvers import SolverName, is_closed_form


class TaskConfig(Section):
    """Only the corpus tells whether a task is a regression, so the other kind's fields are ignored, not refused."""

    weight: float = Field(default=1.0, gt=0)
    # `auto` is L1 for numbers and cross-entropy for classes. `distribution` treats a number as blurred classes.
    loss: Literal["auto", "l1", "mse", "distribution", "cross_entropy"] = "auto"
    # What a regression's errors are measured in: deviations of the label or of its logarithm, or the label's units.
    scale: Literal["standard", "log", "raw"] = "standard"
    class_weights: Literal["none", "balanced"] = "none"
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)


class TrainingConfig(Section):
    """The solver, its schedule, and which epoch's weights are kept."""

    # `ridge` solves for a linear model at once, with `weight_decay` as its penalty.
    optimizer: SolverName = "adamw"
    epochs: int = Field(default=20, ge=1, le=10_000)
    batch_size: int = Field(default=32, ge=2, le=8192)
    learning_rate: float = Field(default=1e-3, gt=0)
    # The share of the learning rate that unfrozen pretrained layers get.
    pretrained_rate_share: float = Field(default=1.0, gt=0, le=1)
    weight_decay: float = Field(default=0.01, ge=0)
    schedule: Literal["constant", "one_cycle", "plateau"] = "one_cycle"
    plateau_patience: int = Field(default=3, ge=0)
    plateau_factor: float = Field(default=0.5, gt=0, lt=1)
    min_learning_rate: float = Field(default=1e-6, ge=0)
    # Stops after this many epochs without a better validation score. 0 never stops early.
    early_stopping: int = Field(default=0, ge=0)
    keep: Literal["best", "last"] = "best"
    # `learned` also weighs each task by its learned uncertainty.
    loss_weights: Literal["fixed", "learned"] = "fixed"
    # Repeats rows until every combination of accent and gender is as frequent as the largest.
    oversample: bool = False
    # Puts clips of like length in one batch, so that a CPU computes less padding.
    batch_by_length: bool = True
    # `auto` trains in bfloat16 where the hardware has it. Evaluation is always in float32.
    precision: Literal["auto", "float32"] = "auto"
    # Trains on this many principal components of the inputs, where `TrialConfig.trains_on_components` allows it.
    components: int = Field(default=0, ge=0, le=1024)

    @property
    def is_closed_form(self) -> bool:
        return is_closed_form(self.optimizer)

    @property
    def most_epochs(self) -> int:
        return 1 if self.is_closed_form else self.epochs

    @model_validator(mode="after")
    def _check_penalty(self) -> Self:
        if self.is_closed_form and not self.weight_decay:
            raise FieldError("weight_decay", f"{self.optimizer} needs a penalty above 0")
        return self

    def unused_fields(self) -> dict[str, str]:
        if self.is_closed_form:
            shared = ("optimizer", "weight_decay", "components")
            of_descent = (name for name in type(self).model_fields if name not in shared)
            return dict.fromkeys(of_descent, "where optimizer is adam or adamw")
        if self.schedule == "plateau":
            return {}
        return dict.fromkeys(("plateau_patience", "plateau_factor", "min_learning_rate"), "where schedule is plateau")
