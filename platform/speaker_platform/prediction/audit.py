"""The age and gender balance of unlabelled speech, as a model labels it, beside that model's known errors."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from speaker_platform.corpora.age_groups import DECADES, derive_age_groups
from speaker_platform.errors import PlatformError
from speaker_platform.prediction.answering import Subject
from speaker_platform.prediction.model import Model
from speaker_platform.reports.rendering import in_order
from speaker_platform.reports.scores import headline_metric
from speaker_platform.tracking.card import ModelCard
from speaker_trainers.inference.rows import SEVERAL_SPEAKERS, SHORT, UNFAMILIAR, WARNINGS, Row

_AUDITED = ("gender", "age", "age_group")
# The warnings that are about a row and not about the model.
_FLAGS = {SHORT, UNFAMILIAR, SEVERAL_SPEAKERS}
# A bad row's reason ends with its file and line, which would make each one a kind of its own.
_PLACE_IN_A_TABLE = re.compile(r" \(/.*\)$")


def audited_tasks(card: ModelCard, name: str) -> list[str]:
    if tasks := [task for task in _AUDITED if task in card.tasks]:
        return tasks
    raise PlatformError(f"{name} predicts {', '.join(card.tasks)}; an audit needs age, age_group or gender")


def audit(model: Model, subjects: Sequence[Subject], unit: str) -> dict[str, Any]:
    """`subjects` have results for the whole and for their turns. Each is a `unit`: file or speaker."""
    card, rows = model.card, model.rows(subjects)
    unusable = Counter(_PLACE_IN_A_TABLE.sub("", row["error"]) for row in rows if "error" in row)
    usable = [(row, subject) for row, subject in zip(rows, subjects, strict=True) if "error" not in row]
    if not usable:
        raise PlatformError(f"no {unit} could be used; the commonest reason is: {unusable.most_common(1)[0][0]}")
    judged = [_judged(model, subject, row) for row, subject in usable]
    counted = pd.DataFrame([row for row, _ in judged])
    segments = pd.DataFrame([each for _, own in judged for each in own])
    warnings = Counter(name for own in counted["warnings"] for name in own)
    unfamiliar_time = counted["speech_seconds"][counted["unfamiliar"]].sum() / counted["speech_seconds"].sum()
    is_mostly_unfamiliar = bool(max(counted["unfamiliar"].mean(), unfamiliar_time) > 0.5)
    is_side = counted["call"].notna()
    seconds_of_calls = counted[is_side].groupby("call")["seconds"].max()
    tasks = audited_tasks(card, model.name)
    return {
        "model": model.name,
        "labels": "model-labelled",
        "unit": unit,
        "count": int((~is_side).sum()) + len(seconds_of_calls),
        "hours": (counted["seconds"][~is_side].sum() + seconds_of_calls.sum()) / 3600,
        "calls": len(seconds_of_calls),
        "sides": int(is_side.sum()),
        "speech_hours": segments["speech_seconds"].sum() / 3600,
        "unusable": dict(unusable),
        "flagged": int(counted["flagged"].sum()),
        "warnings": {name: warnings[name] for name in WARNINGS if warnings[name]},
        "mostly_unfamiliar": is_mostly_unfamiliar,
        "balance": {task: _balance(counted, segments, task, card) for task in tasks},
        # They were measured on familiar speech, and say nothing about any other.
        "model_errors": {} if is_mostly_unfamiliar else {task: _errors(task, card) for task in tasks},
        "synthetic_model": card.synthetic,
        "errors_measured_on": None if is_mostly_unfamiliar else card.measured_on,
    }


def _judged(model: Model, subject: Subject, row: Row) -> tuple[Row, list[Row]]:
    """The row and its segments, each with whether it is `flagged` and so counted apart.

    Segments go with their row. Leaving out single ones would count those people less who speak briefly, or whom the
    model knows less well.
    """
    segments = [each for each in model.timeline([subject]) if "error" not in each]
    warnings = set(row["warnings"])
    if SEVERAL_SPEAKERS in warnings:
        # A mixture of familiar voices can be unlike any one of them.
        warnings.discard(UNFAMILIAR)
        unfamiliar_seconds = sum(each["speech_seconds"] for each in segments if UNFAMILIAR in each["warnings"])
        if unfamiliar_seconds > row["speech_seconds"] / 2:
            warnings.add(UNFAMILIAR)
    facts = {"warnings": warnings, "flagged": bool(warnings & _FLAGS), "unfamiliar": UNFAMILIAR in warnings}
    is_time_flagged = bool(warnings & {SHORT, UNFAMILIAR})
    return row | facts | {"call": subject.call}, [each | {"flagged": is_time_flagged} for each in segments]


def _balance(rows: pd.DataFrame, segments: pd.DataFrame, task: str, card: ModelCard) -> dict[str, dict[str, Any]]:
    """A group that the model knows and never found is listed too, since that is the finding."""
    known, of_rows, of_segments = card.classes[task], rows[task], segments[task]
    if not known:
        ends = pd.Series([*card.ranges[task], *of_rows, *of_segments]).clip(0, 90) // 10
        known = list(DECADES)[int(ends.min()) : int(ends.max()) + 1]
        of_rows, of_segments = _decades(of_rows), _decades(of_segments)
    counts, flagged = Counter(of_rows[~rows["flagged"]]), Counter(of_rows[rows["flagged"]])
    seconds = segments["speech_seconds"][~segments["flagged"]].groupby(of_segments).sum()
    return {
        group: {
            "count": counts[group],
            "share": _share(counts[group], counts.total()),
            "speech_seconds": round(float(seconds.get(group, 0)), 3),
            "share_of_time": _share(seconds.get(group, 0), seconds.sum()),
            "flagged": flagged[group],
        }
        for group in in_order(known)
    }


def _decades(ages: pd.Series) -> pd.Series:
    return derive_age_groups(ages, pd.Series(None, index=ages.index, dtype=str), "decades")


def _share(part: float, total: float) -> float | None:
    return float(part / total) if total else None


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
