"""What makes a search the search it is. Fixed when it is created."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from speaker_trainers.tasks.constraints import Constraint
from speaker_trainers.tasks.objective import LATENCY, Objective


class StartingPoint(BaseModel):
    """A config from another search, which this one tries before its sampler has a say."""

    model_config = ConfigDict(frozen=True)

    # Such as `first/17`.
    trial: str
    config: dict[str, Any]


class SearchSettings(BaseModel):
    """The corpus, space, tasks and objectives of a search. A resume may not change them."""

    model_config = ConfigDict(frozen=True)

    # A dumped CorpusRequest, kept as data so that reading a journal never depends on today's options.
    corpus: dict[str, Any]
    space_name: str
    space_text: str
    tasks: list[str]
    # By their names.
    objectives: list[str]
    seed: int
    model_name: str
    max_model_bytes: int | None = None
    max_latency_ms: float | None = None
    # What `--start-from` was given, and the configs that it named then, best first.
    start_from: str | None = None
    starting_points: list[StartingPoint] = []

    @property
    def objective(self) -> Objective:
        """What ranks epochs and trials. Where there are several measures of error, that is the default one."""
        errors = [each for each in self.all_objectives if each.name != LATENCY]
        return errors[0] if len(errors) == 1 else Objective()

    @property
    def all_objectives(self) -> list[Objective]:
        return [Objective.named(name) for name in self.objectives]

    @property
    def times_every_trial(self) -> bool:
        return self.max_latency_ms is not None or LATENCY in self.objectives

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        constraints = []
        if self.max_model_bytes is not None:
            constraints.append(Constraint("size", self.max_model_bytes, "larger than --max-model-size"))
        if self.max_latency_ms is not None:
            constraints.append(Constraint("latency", self.max_latency_ms, "slower than --max-latency"))
        return tuple(constraints)


class Budget(BaseModel):
    """The most trials and time that a search may use, over all its runs. Neither is set if its plan ends by itself."""

    model_config = ConfigDict(frozen=True)

    trials: int | None = None
    seconds: float | None = None
    # Whether the trials end sooner once more time is unlikely to help. So it is if the user gave no budget.
    stops_early: bool = False
