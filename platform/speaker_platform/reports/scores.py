"""Scores of a prediction table, each beside its no-audio baseline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from speaker_platform.reports.predictions import GROUPS
from speaker_platform.reports.resampling import mean_interval
from speaker_trainers.tasks.metrics import clip_errors, task_metrics
from speaker_trainers.tasks.targets import Target

_MOST_GROUPS = 40


def headline_metric(scores: Mapping[str, Any]) -> str:
    return "mae" if "mae" in scores else "accuracy"


def score_table(table: pd.DataFrame, targets: Mapping[str, Target]) -> dict[str, dict[str, Any]]:
    return {task: _score_task(table[table[f"{task}_true"].notna()], task, target) for task, target in targets.items()}


def _score_task(table: pd.DataFrame, task: str, target: Target) -> dict[str, Any]:
    truth, predicted = (target.encode(table[f"{task}_{kind}"]) for kind in ("true", "predicted"))
    errors, baseline_errors = clip_errors(target, truth, predicted), clip_errors(target, truth, target.baseline)

    def as_score(errors: np.ndarray) -> np.ndarray:
        return 1 - errors if target.classes else errors

    def summary(rows: np.ndarray) -> dict[str, Any]:
        return {
            **task_metrics(target, truth[rows], predicted[rows]),
            "baseline": float(as_score(baseline_errors[rows]).mean()),
            "clips": len(rows),
            "speakers": table["speaker"].iloc[rows].nunique(),
        }

    gain = mean_interval(baseline_errors - errors, table["speaker"])
    interval = mean_interval(as_score(errors), table["speaker"])
    if interval and target.classes and interval[0] == interval[1] and interval[0] in (0, 1):
        # Resampling finds no spread in a perfect score, or in none. This is the exact bound for so many speakers.
        bound = 0.025 ** (1 / table["speaker"].nunique())
        interval = (bound, 1.0) if interval[0] else (0.0, 1 - bound)
    scores = summary(np.arange(len(table))) | {
        "interval": interval,
        "beats_baseline": gain is not None and gain[0] > 0,
        "by": {
            group: {str(name): summary(rows) for name, rows in sorted(groups.items())}
            for group in GROUPS
            if 1 < len(groups := table.groupby(group).indices) <= _MOST_GROUPS
        },
    }
    if f"{task}_low" in table:
        low, high = table[f"{task}_low"], table[f"{task}_high"]
        covered = ((low <= truth) & (truth <= high)).to_numpy(float)
        scores["prediction_interval_coverage"] = float(covered.mean())
        scores["prediction_interval_coverage_interval"] = mean_interval(covered, table["speaker"])
        scores["prediction_interval_width"] = float((high - low).mean())
    return scores
