"""A model's scores as tables, the same in the report and on the model card."""

from collections.abc import Mapping
from typing import Any

from speaker_platform.reports.rendering import Table, format_metric, in_order, metric_label
from speaker_platform.reports.scores import headline_metric

# By task, as `score_table` gives them.
Scores = Mapping[str, Mapping[str, Any]]
GROUP_TITLES = {"gender": "gender", "age_group": "age group", "accent": "accent", "source": "corpus"}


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
                "beats the baseline" if each["beats_baseline"] else "not shown to beat the baseline",
            ]
        )
    return Table(["Score", "Model", "95% interval", "No audio", "Speakers", "Verdict"], rows)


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
