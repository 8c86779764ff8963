"""What makes a search the search it is. Fixed when it is created."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from speaker_trainers.tasks.constraints import Constraint
from speaker_trainers.tasks.objective import Objective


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
    # What `--start-from` was given, and the configs that it named then, best first.
    start_from: str | None = None
    starting_points: list[StartingPoint] = []

    @property
    def objective(self) -> Objective:
        """What ranks epochs and trials. Among several objectives' best trade-offs, that is the default one."""
        return self.all_objectives[0] if len(self.objectives) == 1 else Objective()

    @property
    def all_objectives(self) -> list[Objective]:
        return [Objective.named(name) for name in self.objectives]

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        if self.max_model_bytes is None:
            return ()
        return (Constraint("size", self.max_model_bytes, "larger than --max-model-size"),)


class Budget(BaseModel):
    """The most trials and time that a search may use, over all its runs. Neither is set if its plan ends by itself."""

    model_config = ConfigDict(frozen=True)

    trials: int | None = None
    seconds: float | None = None
