"""The `search` block of a space: how its points are visited."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class _Block(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Pick(_Block):
    """The best trials of an earlier stage, as starting points."""

    stage: str
    top: int = Field(default=1, ge=1, le=10)
    # Only trials that took this `one_of` branch.
    branch: str | None = None
    weights: bool = False


class Subset(_Block):
    train: int = Field(ge=2)
    validation: int = Field(ge=1)


class Stage(_Block):
    name: str = Field(default="search", pattern=r"^[\w-]+$")
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    # By default grids run in full, since they are there to be compared.
    pruning: bool | None = None
    start_from: list[Pick] = []
    subset: Subset | None = None
    # Its part of the trials and the time, against the other stages'.
    share: float = Field(default=1.0, gt=0)

    @property
    def prunes(self) -> bool:
        return self.sampler != "grid" if self.pruning is None else self.pruning


class SearchPlan(_Block):
    description: str = ""
    tasks: list[str] | None = None
    # The budget when the command gives none.
    trials: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    # `best_trial` registers that trial's own weights, without cross-validation, refit or ensemble.
    finish: Literal["ensemble", "best_trial"] = "ensemble"
    # Branches of the first one_of that are left out when their weights cannot be had or the time is too short.
    optional_branches: list[str] = []
    stages: list[Stage] = Field(min_length=1)

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)
