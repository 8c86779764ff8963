"""What a user asked of a search, or of `platform train`, which repeats a logged trial as a search of one point."""

from dataclasses import dataclass, field
from typing import Any

import yaml

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.record.settings import StartingPoint
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.search.workers.runtime import Hardware
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.parsing import parse_space
from speaker_trainers.parts import UserFiles


@dataclass(frozen=True)
class SearchRequest:
    """A search's options, unchecked. None means the value that the search already has, or else the default."""

    corpus: CorpusRequest
    name: str | None = None
    space: str | None = None
    # In place of the named space's own text.
    space_text: str | None = None
    # In place of the files beside the space.
    user_files: UserFiles | None = None
    tasks: list[str] | None = None
    objectives: list[str] | None = None
    seed: int | None = None
    model_name: str | None = None
    max_model_bytes: int | None = None
    max_latency_ms: float | None = None
    start_from: str | None = None
    # On a cluster's head: what `start_from` names on the laptop, for when the head has no such search.
    laptop_configs: list[StartingPoint] = field(default_factory=list)
    trials: int | None = None
    seconds: float | None = None
    test_on: list[CorpusRequest] | None = None
    hardware: Hardware = field(default_factory=Hardware)


def repeat_request(record: SearchRecord, trial: TrialRecord, *, same_seed: bool) -> SearchRequest:
    reference, start = f"{record.name}/{trial.number}", trial.start
    if start.inherits is not None:
        raise PlatformError(
            f"{reference} began from the weights of trial {start.inherits}, which its config does not hold. "
            f"`platform evaluate {reference}` trains it again from those."
        )
    plan: dict[str, Any] = {"finalists": 0, **({"trial_seed": start.seed} if same_seed else {})}
    if subset := parse_space(record.settings.space_text, Problems(record.name)).plan.stage(start.stage).subset:
        plan["subset"] = subset.model_dump()
    return SearchRequest(
        corpus=CorpusRequest.model_validate(record.settings.corpus),
        space=reference,
        space_text=yaml.safe_dump({"search": plan, **start.config}, sort_keys=False),
        tasks=list(start.config["tasks"]),
        objectives=[trial.objective.name],
        model_name=record.settings.model_name,
    )
