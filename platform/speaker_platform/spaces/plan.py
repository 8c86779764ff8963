"""The `search` block of a space: how its points are visited."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class _Block(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Pick(_Block):
    """The best trials of an earlier stage, as starting points."""

    stage: str
    top: int = Field(default=1, ge=1, le=10)
    # Only the best trial of each of these `one_of` branches competes.
    branches: list[str] = []
    weights: bool = False


class Subset(_Block):
    """How many clips a stage trains and validates on, in place of all."""

    train: int = Field(ge=2)
    validation: int = Field(ge=1)


class Stage(_Block):
    """One part of a search, with its own sampler and share of the budget. Stages run in order."""

    name: str = Field(default="search", pattern=r"^[\w-]+$")
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    # By default grids run in full, since they are there to be compared.
    pruning: bool | None = None
    # How TPE divides its trials or time among the branches of the first one_of.
    shares: Literal["race", "equal"] = "race"
    start_from: list[Pick] = []
    subset: Subset | None = None
    # Its part of the trials and the time, against the other stages'.
    share: float = Field(default=1.0, gt=0)

    @property
    def prunes(self) -> bool:
        return self.sampler != "grid" if self.pruning is None else self.pruning


class Table(_Block):
    """A comparison: the best trial of some stages for each combination of the `rows` settings."""

    name: str = Field(pattern=r"^[\w-]+$")
    title: str
    stages: list[str] = Field(min_length=1)
    rows: list[str] = Field(min_length=1)
    note: str = ""


class Companion(_Block):
    """A second search that follows this one, for a task that needs another split."""

    name: str = Field(pattern=r"^[\w-]+$")
    space: str
    share: float = Field(gt=0, lt=1)


class SearchPlan(_Block):
    """A space's `search` block. A block without `stages` has a single one."""

    description: str = ""
    tasks: list[str] | None = None
    # The budget when the command gives none.
    trials: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    # The most trials to cross-validate, refit and blend. 0 registers the best trial's own weights.
    finalists: int | None = Field(default=None, ge=0, le=50)
    # Branches of the first one_of that are left out when their weights cannot be had or the time is too short.
    optional_branches: list[str] = []
    age_groups: Literal["decades", "five", "six"] | tuple[int, ...] | None = None
    # Every trial trains with this seed, rather than with one drawn from `--seed` and its number.
    trial_seed: int | None = Field(default=None, ge=0, lt=2**63)
    stages: list[Stage] = Field(min_length=1)
    tables: list[Table] = []
    companion: Companion | None = None

    @field_validator("age_groups")
    @classmethod
    def _edges_rise(cls, groups: Any) -> Any:
        if isinstance(groups, tuple) and (not groups or list(groups) != sorted(set(groups))):
            raise ValueError("the edges must rise")
        return groups

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)
