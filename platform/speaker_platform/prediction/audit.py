"""The age and gender balance of unlabelled speech, as a model labels it, beside that model's known errors."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from speaker_platform.corpora.age_groups import DECADES, derive_age_groups
from speaker_platform.errors import PlatformError
from speaker_platform.reports.rendering import in_order
from speaker_platform.reports.scores import headline_metric
from speaker_platform.tracking.card import ModelCard

_AUDITED = ("gender", "age", "age_group")
# A bad row's reason ends with its file and line, which would make each one a kind of its own.
_PLACE_IN_A_TABLE = re.compile(r" \(/.*\)$")


def audited_tasks(card: ModelCard, name: str) -> list[str]:
    if tasks := [task for task in _AUDITED if task in card.tasks]:
        return tasks
    raise PlatformError(f"{name} predicts {', '.join(card.tasks)}; an audit needs age, age_group or gender")


def audit(rows: Sequence[Mapping[str, Any]], card: ModelCard, name: str, unit: str) -> dict[str, Any]:
    """`rows` are predictions, one for each `unit`: file or speaker."""
    unusable = Counter(_PLACE_IN_A_TABLE.sub("", row["error"]) for row in rows if "error" in row)
    usable = pd.DataFrame([row for row in rows if "error" not in row])
    if usable.empty:
        raise PlatformError(f"no {unit} could be used; the commonest reason is: {unusable.most_common(1)[0][0]}")
    tasks = audited_tasks(card, name)
    return {
        "model": name,
        "labels": "model-labelled",
        "unit": unit,
        "count": len(usable),
        "hours": usable["seconds"].sum() / 3600,
        "unusable": dict(unusable),
        "balance": {task: _balance(usable, task, card) for task in tasks},
        "model_errors": {task: _errors(task, card) for task in tasks},
        "synthetic_model": card.synthetic,
        "errors_measured_on": card.measured_on,
    }


def _balance(usable: pd.DataFrame, task: str, card: ModelCard) -> dict[str, dict[str, float]]:
    """A group that the model knows and never found is listed too, since that is the finding."""
    labels, known = usable[task], card.classes[task]
    if not known:
        ends = pd.Series([*card.ranges[task], labels.min(), labels.max()]).clip(0, 90) // 10
        known = list(DECADES)[int(ends.min()) : int(ends.max()) + 1]
        labels = derive_age_groups(labels, pd.Series(None, index=labels.index, dtype=str), "decades")
    return {
        group: {
            "count": int((labels == group).sum()),
            "share": float((labels == group).mean()),
            "share_of_time": float(usable["seconds"][labels == group].sum() / usable["seconds"].sum()),
        }
        for group in in_order(known)
    }


def _errors(task: str, card: ModelCard) -> dict[str, Any]:
    """Overall, and for the speakers who truly belong to each group."""
    scores = card.scores[task]
    metric = headline_metric(scores)
    groups = scores.get("by", {}).get("gender" if task == "gender" else "age_group", {})
    return {
        "metric": metric,
        "value": scores[metric],
        **{key: scores.get(key) for key in ("interval", "baseline", "beats_baseline", "speakers")},
        "by_group": {group: {"value": each[metric], "speakers": each["speakers"]} for group, each in groups.items()},
    }
