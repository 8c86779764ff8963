"""Whether two ways to train differ: paired differences, their intervals over speakers and seeds, and verdicts.

Errors are not independent. One speaker's clips err together under every seed, and one trained network errs alike on all
of its speakers. So the variance of the mean difference is clustered both ways, by speaker and by training run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from speaker_platform.record.effects import Difference, RowDifference, Verdict
from speaker_platform.record.state import TrialRecord
from speaker_platform.reports.rendering import unit_of

FEWEST_SPEAKERS = 5
_ALPHA, _POWER = 0.05, 0.8
# One config's prediction table for each training run. Two configs' runs are paired by their place.
Runs = Sequence[pd.DataFrame]


@dataclass(frozen=True)
class Estimate:
    """One config's mean score and a reference's, with the standard error of their difference."""

    metric: str
    score: float
    reference_score: float
    standard_error: float
    degrees_of_freedom: float
    speakers: int

    @property
    def difference(self) -> float:
        return self.score - self.reference_score

    @property
    def p_value(self) -> float:
        """Two-sided, and for this estimate alone."""
        if not self.standard_error:
            return 0.0 if self.difference else 1.0
        return float(2 * special.stdtr(self.degrees_of_freedom, -abs(self.difference) / self.standard_error))

    def margin(self, probability: float) -> float:
        """What the estimate's error stays below with this probability."""
        return float(special.stdtrit(self.degrees_of_freedom, probability) * self.standard_error)


def estimate(task: str, runs: Runs, reference_runs: Runs, *, folds: int | None = None) -> Estimate | None:
    """On the labelled clips that both sides predicted in the same run. None if too few speakers have such clips.

    With a single run, nothing is known of other seeds, and the error is over speakers only. Give `folds` if the
    predictions come from cross-validation.
    """
    ours, theirs = _clip_scores(task, runs), _clip_scores(task, reference_runs)
    pairs = ours.merge(theirs, on=["run", "utterance", "speaker"], suffixes=("", "_reference"))
    if (speakers := pairs["speaker"].nunique()) < FEWEST_SPEAKERS:
        return None
    differences = (pairs["score"] - pairs["score_reference"]).to_numpy()
    error, degrees = _standard_error(differences, pd.factorize(pairs["speaker"])[0], pairs["run"].to_numpy(), folds)
    metric = f"{task}_mae"
    if not _is_number(task, runs[0]):
        # Two classifiers may agree on all these speakers and still differ on the next, so allow for one speaker.
        metric, error = f"{task}_accuracy", max(error, 100 / speakers)
    return Estimate(metric, pairs["score"].mean(), pairs["score_reference"].mean(), error, degrees, speakers)


def judge(estimates: Sequence[Estimate]) -> list[Difference]:
    """By Holm's method: the chance that any of these verdicts claims a difference where there is none is 5%."""
    differences = []
    for each, p_value in zip(estimates, _holm([each.p_value for each in estimates]), strict=True):
        is_accuracy, margin = each.metric.endswith("_accuracy"), each.margin(1 - _ALPHA / 2)
        verdict: Verdict = "no difference shown"
        if p_value < _ALPHA:
            verdict = "better" if (each.difference > 0) == is_accuracy else "worse"
        differences.append(
            Difference(
                metric=each.metric,
                unit="points" if is_accuracy else unit_of(each.metric),
                score=each.score,
                reference_score=each.reference_score,
                difference=each.difference,
                interval=(each.difference - margin, each.difference + margin),
                verdict=verdict,
                p_value=p_value,
                # At Holm's strictest threshold, which applies if no other difference is found.
                smallest_detectable=each.margin(1 - _ALPHA / 2 / len(estimates)) + each.margin(_POWER),
                speakers=each.speakers,
            )
        )
    return differences


def against_best(groups: Sequence[Sequence[TrialRecord]], runs: Mapping[int, Runs]) -> list[RowDifference]:
    """Each trial against the one of its group that was best at the task on validation. `runs` are by trial number.

    A trial without runs is left out.
    """
    found: dict[tuple[int, int, str], Estimate] = {}
    for group in groups:
        trials = [trial for trial in group if trial.number in runs]
        for task in dict.fromkeys(task for trial in trials for task in trial.tasks):
            peers = [trial for trial in trials if task in trial.tasks]
            best = min(peers, key=lambda trial: trial.metrics[f"{task}_relative_error"])
            for trial in peers:
                if trial is not best and (each := estimate(task, runs[trial.number], runs[best.number])):
                    found[trial.number, best.number, task] = each
    return [
        RowDifference(trial=trial, reference_trial=reference, **difference.model_dump())
        for (trial, reference, _), difference in zip(found, judge(list(found.values())), strict=True)
    ]


def format_amount(difference: Difference, amount: float, *, signed: bool = False) -> str:
    """A number in the difference's unit, with as many decimals as its scores need."""
    decimals = 1 if difference.unit == "points" else 2
    if 0 < difference.reference_score < 1 and difference.unit != "points":
        decimals -= math.floor(math.log10(difference.reference_score))
    return f"{amount:{'+' if signed else ''}z.{decimals}f}"


def format_interval(difference: Difference) -> str:
    """Such as `-0.12 to +0.40`."""
    return " to ".join(format_amount(difference, end, signed=True) for end in difference.interval)


def _is_number(task: str, table: pd.DataFrame) -> bool:
    return pd.api.types.is_float_dtype(table[f"{task}_true"])


def _clip_scores(task: str, runs: Runs) -> pd.DataFrame:
    """A row per run and labelled clip, with its absolute error, or with 100 for the right class and 0 for another."""
    table = pd.concat([each.assign(run=run) for run, each in enumerate(runs)])
    table = table[table[f"{task}_true"].notna()]
    truth, predicted = table[f"{task}_true"].to_numpy(), table[f"{task}_predicted"].to_numpy()
    scores = np.abs(predicted - truth) if _is_number(task, table) else 100.0 * (predicted == truth)
    return table[["run", "utterance", "speaker"]].assign(score=scores)


def _standard_error(
    values: np.ndarray, speakers: np.ndarray, runs: np.ndarray, folds: int | None
) -> tuple[float, float]:
    """Of the mean of `values`, with its degrees of freedom."""
    # In cross-validation each speaker also trains the other folds' networks, so the folds' luck does not average out as
    # it seems to. Nadeau and Bengio's correction adds this multiple of the speakers' variance.
    overlap = folds / (folds - 1) if folds else 0.0
    by_speaker, speaker_degrees = _clustered_variance(values, speakers)
    if runs.min() == runs.max():
        return math.sqrt(by_speaker * (1 + overlap)), speaker_degrees
    by_run, run_degrees = _clustered_variance(values, runs)
    # Both include the noise of one speaker in one run, which must count once.
    cells = speakers * (runs.max() + 1) + runs
    by_both, _ = _clustered_variance(values, cells)
    # The correction is for the part that more seeds would not remove. One seed cannot tell which part that is.
    seeds = len(np.unique(cells)) / len(np.unique(speakers))
    lasting = max(0.0, by_speaker - by_both) * seeds / (seeds - 1) if seeds > 1 else by_speaker
    variance = max(by_speaker + by_run - by_both, by_speaker, by_run) + overlap * lasting
    if not variance:
        return 0.0, speaker_degrees
    # Satterthwaite's approximation. A few runs may agree by luck, so their part is taken to be at least the noise's.
    uncertainty = (by_speaker * (1 + overlap)) ** 2 / speaker_degrees + max(by_run, by_both) ** 2 / run_degrees
    return math.sqrt(variance), max(variance**2 / uncertainty, min(speaker_degrees, run_degrees))


def _clustered_variance(values: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """The variance of the mean if whole clusters are independent, and its degrees of freedom."""
    numbers = pd.factorize(clusters)[0]
    shares = np.bincount(numbers) / len(values)
    residuals = np.bincount(numbers, weights=values - values.mean()) / len(values)
    # A large cluster pulls the mean towards itself, which shrinks its residual, and leaves fewer clusters that count.
    return float((residuals**2 / (1 - shares)).sum()), max(1.0, float(1 / (shares**2).sum()) - 1)


def _holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, raised to allow for the others."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
