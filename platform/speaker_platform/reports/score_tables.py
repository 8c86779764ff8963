"""A model's scores as tables, the same in the report and on the model card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from speaker_platform.record.events import ConditionScores
from speaker_platform.reports.rendering import Table, format_metric, in_order, metric_label
from speaker_platform.reports.scores import headline_metric

# By task, as `score_table` gives them.
Scores = Mapping[str, Mapping[str, Any]]
GROUP_TITLES = {"gender": "gender", "age_group": "age group", "accent": "accent", "source": "corpus"}
_MOST_CLASSES = 20


def against_baseline(scores: Scores) -> Table:
    """A row per task, with its interval, the score without audio, and whether the model is shown to beat that."""
    rows = []
    for task, each in scores.items():
        metric = headline_metric(each)
        rows.append(
            [
                metric_label(f"{task}_{metric}"),
                format_metric(metric, each[metric]),
                " to ".join(format_metric(metric, end) for end in each["interval"] or ()) or "too few speakers",
                format_metric(metric, each["baseline"]),
                f"{each['speakers']:,}",
                f"{each['clips']:,}",
                "beats the baseline" if each["beats_baseline"] else "not shown to beat the baseline",
            ]
        )
    return Table(["Score", "Model", "95% interval", "No audio", "Speakers", "Clips", "Verdict"], rows)


def briefly_against_baseline(scores: Scores) -> Table:
    """The same, narrow enough for MLflow's page of a version."""
    table = against_baseline(scores)
    verdicts = ["yes" if each["beats_baseline"] else "not shown" for each in scores.values()]
    rows = [[*row[:-2], verdict] for row, verdict in zip(table.rows, verdicts, strict=True)]
    return Table([*table.columns[:-2], "Better?"], rows)


def headline_names(tasks: Sequence[str], metrics: Mapping[str, float]) -> list[str]:
    """Among a trial's or a model's metrics, the name of each task's main one."""
    return [name for task in tasks for name in (f"{task}_mae", f"{task}_accuracy") if name in metrics]


def by_condition(conditions: Sequence[ConditionScores], tasks: Sequence[str]) -> Table:
    """A row per condition: each task's main score, and how often the 90% interval of a number held the truth."""
    metrics = headline_names(tasks, conditions[0].metrics)
    covered = list(conditions[0].coverage)
    rows = [
        [
            each.condition,
            f"{each.speech_seconds:.1f}",
            *(format_metric(name, each.metrics[name]) if name in each.metrics else "" for name in metrics),
            *(f"{each.coverage[task]:.0%}" if task in each.coverage else "" for task in covered),
            f"{each.clips:,}",
        ]
        for each in conditions
    ]
    coverages = [f"{task} coverage" for task in covered]
    return Table(["Condition", "Speech (s)", *map(metric_label, metrics), *coverages, "Clips"], rows)


def about_conditions(conditions: Sequence[ConditionScores], protocol: str) -> str:
    """What a reader of `by_condition` must know."""
    text = (
        f"From the held-out speakers that chose and calibrated the model, by {protocol}, not from test. "
        "All rows but the first are short parts of their clips. Any noise, room or telephone is simulated as in "
        "training, so a real one may do more harm. Speech is the median per clip."
    )
    if conditions[0].coverage:
        text += " Coverage is how often the 90% interval held the truth."
    return text


def by_group(scores: Scores) -> list[Table]:
    """A table for each task and each way of grouping speakers, with a row per group."""
    tables = []
    for task, each in scores.items():
        metric = headline_metric(each)
        for kind, groups in each.get("by", {}).items():
            rows = [
                [
                    name,
                    format_metric(metric, groups[name][metric]),
                    format_metric(metric, groups[name]["baseline"]),
                    f"{groups[name]['speakers']:,}",
                ]
                for name in in_order(groups)
            ]
            title = f"{metric_label(f'{task}_{metric}')} by {GROUP_TITLES[kind]}"
            tables.append(Table([GROUP_TITLES[kind].capitalize(), "Model", "No audio", "Speakers"], rows, title))
    return tables


@dataclass(frozen=True)
class Confusion:
    """A task's confusion matrix. `classes` counts all of them, including any that are not shown."""

    task: str
    columns: list[str]
    # By true class: its speakers, and its clips in each column.
    rows: dict[str, tuple[int, list[int]]]
    classes: int


def confusion(table: pd.DataFrame, task: str) -> Confusion:
    """Of many classes, those with the most clips; a last column then holds the other predictions."""
    table = table[table[f"{task}_true"].notna()]
    truth, predicted = table[f"{task}_true"], table[f"{task}_predicted"]
    classes = pd.concat([truth, predicted]).value_counts().index
    shown = in_order(classes[:_MOST_CLASSES])
    has_others, rows = len(classes) > len(shown), {}
    for name in shown:
        if (own := truth == name).any():
            counts = predicted[own].value_counts().reindex(shown, fill_value=0).tolist()
            if has_others:
                counts.append(int(own.sum()) - sum(counts))
            rows[name] = (table["speaker"][own].nunique(), counts)
    return Confusion(task, [*shown, "(any other)"] if has_others else shown, rows, len(classes))
