"""A logged trial as a search of one point."""

from typing import Any

import yaml

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.search.request import SearchRequest
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.parsing import parse_space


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
