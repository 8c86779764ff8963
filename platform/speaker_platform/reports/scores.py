"""A model's predictions beside the labels, and their scores with intervals, each beside its no-audio baseline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.files import write_atomically
from speaker_trainers.inference.calibration import Calibration, interpret
from speaker_trainers.tasks.metrics import clip_errors, task_metrics
from speaker_trainers.tasks.targets import Target

GROUPS = ("gender", "age_group", "accent", "source")
# With fewer, a score has no interval.
FEWEST_SPEAKERS = 5
_MOST_GROUPS = 40
_RESAMPLES = 2000


def prediction_table(
    corpus: Corpus,
    rows: np.ndarray,
    outputs: Mapping[str, np.ndarray],
    targets: Mapping[str, Target],
    calibration: Mapping[str, Calibration] | None = None,
    seconds: np.ndarray | None = None,
) -> pd.DataFrame:
    """Beside each clip's groups: `TASK_true`, `TASK_predicted`, and if calibrated its probability or interval.

    Those depend on each row's `seconds` of speech, where they are given.
    """
    table = corpus.clips.iloc[rows][["utterance", "speaker", *GROUPS]].reset_index(drop=True)
    for task, target in targets.items():
        table[f"{task}_true"] = corpus.labels[task].iloc[rows].reset_index(drop=True)
        table[f"{task}_predicted"] = target.decode(target.decide(outputs[task]))
        if calibration is None:
            continue
        reading = interpret(target, calibration[task], outputs[task], seconds)
        if target.classes:
            table[f"{task}_probability"] = reading.detail.max(axis=1)
        else:
            table[f"{task}_low"], table[f"{task}_high"] = reading.detail.T
    return table


def write_table(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, table.to_parquet(index=False))


def headline_metric(scores: Mapping[str, Any]) -> str:
    return "mae" if "mae" in scores else "accuracy"


def score_table(table: pd.DataFrame, targets: Mapping[str, Target]) -> dict[str, dict[str, Any]]:
    """By task, the scores of a `prediction_table`: its metrics, interval and baseline, and the same `by` group."""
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


def mean_interval(values: np.ndarray, speakers: pd.Series | np.ndarray) -> tuple[float, float] | None:
    """The 95% interval of the mean over clips. None with too few speakers to say.

    It resamples speakers: clips of one speaker err together, so resampling clips would be too sure.
    """
    numbers = pd.factorize(speakers, sort=True)[0]
    totals, clips = np.bincount(numbers, weights=values), np.bincount(numbers)
    if (count := len(clips)) < FEWEST_SPEAKERS:
        return None
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    means = [totals[drawn].sum() / clips[drawn].sum() for drawn in draws]
    # Plain percentiles are too narrow for few speakers; widen them as Student's t widens the normal.
    tail = scipy.special.ndtr(np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)
