"""What the trials of a search show about its settings. All scores here are on validation speakers."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import pandas as pd

from speaker_platform.record.naming import describe, parameters
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.charts import Axis, Chart, Series
from speaker_trainers.tasks.objective import RELATIVE_ERROR, Objective

FEWEST_FOR_IMPORTANCE = 10
_ALWAYS_CHARTED = ("backbone", "features", "encoder", "learning_rate", "mel_bins", "mfcc_count", "duration")
_MOST_CATEGORIES, _BINS = 8, 4
_MOST_CURVES, _MOST_PAIRS, _MOST_IMPORTANT = 5, 6, 3


def searched_settings(trials: Sequence[TrialRecord]) -> pd.DataFrame:
    """A row per trial and a column per setting that varied, those that researchers ask about first."""
    table = pd.DataFrame([parameters(trial.start.config) for trial in trials])
    # A setting that only follows the branch would repeat the branch's effect under another name.
    within_branch = table.groupby(pd.Series(["/".join(trial.branches) for trial in trials])).nunique().max()
    usual = [name for name in _ALWAYS_CHARTED if name in table and table[name].nunique() > 1]
    return table[list(dict.fromkeys([*usual, *within_branch.index[within_branch > 1]]))]


class Effects:
    """The report's charts of validation scores against time and settings, and the importance of each setting.

    Pruned trials count, at their best epoch: without them, a bad setting would show only its lucky trials.
    """

    def __init__(self, record: SearchRecord) -> None:
        self._record, self._objective = record, record.settings.objective.name
        ended = [trial for trial in record.trials.values() if trial.state in ("complete", "pruned") and trial.curve]
        ended = [trial for trial in ended if record.has_every_task(trial)]
        self.trials = [trial for trial in ended if trial.start.is_full_fidelity] or ended
        self._settings = searched_settings(self.trials)
        self._metrics = pd.DataFrame([trial.metrics for trial in self.trials])
        self._pruned = np.array([trial.state == "pruned" for trial in self.trials])
        self.importance = self._importance() if len(self.trials) >= FEWEST_FOR_IMPORTANCE else {}

    def progress(self) -> Chart:
        minutes = np.array([trial.end.elapsed / 60 for trial in self.trials if trial.end])
        order, better = minutes.argsort(), np.fmax if self._record.settings.objective.is_maximised else np.fmin
        scores = self._metrics[self._objective].to_numpy()
        best = better.accumulate(scores[order])
        changes = np.r_[0, np.flatnonzero(np.diff(best)) + 1]
        times = np.r_[minutes[order][changes].repeat(2)[1:], minutes.max()]
        series = [*self._dots(minutes, scores), Series(times, best[changes].repeat(2), "line", 1, "best so far")]
        return Chart("Best score over time", Axis("minutes"), self._axis(self._objective), series)

    def by_setting(self) -> Iterator[Chart]:
        weights = {f"{task}_weight": f"{task}_{RELATIVE_ERROR}" for task in self._record.settings.tasks}
        for name in dict.fromkeys([*_ALWAYS_CHARTED, *weights, *islice(self.importance, _MOST_IMPORTANT)]):
            if name in self._settings:
                yield self._effect(name, weights.get(name, self._objective))

    def trade_offs(self) -> Iterator[Chart]:
        leaders = [trial for trial in self._record.contenders()[:1] if trial in self.trials]
        for pair in islice(combinations(self._record.settings.tasks, 2), _MOST_PAIRS):
            x, y = (f"{task}_mae" if f"{task}_mae" in self._metrics else f"{task}_accuracy" for task in pair)
            best = [Series([each.metrics[x]], [each.metrics[y]], "dots", 1, "best trial") for each in leaders]
            series = [*self._dots(self._metrics[x].to_numpy(), self._metrics[y].to_numpy()), *best]
            yield Chart(" against ".join(pair), self._axis(x), self._axis(y), series)

    def curves(self) -> Iterator[Chart]:
        best = self._record.contenders()[:_MOST_CURVES]
        if not best:
            return
        for title, name in (("Validation", self._objective), ("Training", "train_loss")):
            series = [
                Series(
                    np.arange(len(trial.curve)) + 1,
                    [epoch.get(name, np.nan) for epoch in trial.curve],
                    "line" if len(trial.curve) > 1 else "dots",
                    colour,
                    f"#{trial.number} {describe(trial.start.config)}",
                )
                for colour, trial in enumerate(best)
            ]
            yield Chart(title, Axis("epoch"), self._axis(name), series)

    def _importance(self) -> dict[str, float]:
        """The share of the variance in trials' ranks that a setting explains by itself, less what chance would."""
        ranks = self._metrics[self._objective].rank()
        if ranks.nunique() < 2:
            return {}
        shares = {}
        for name in self._settings:
            values = self._settings[name].dropna()
            groups = pd.qcut(values, _BINS, labels=False, duplicates="drop") if _is_range(values) else values
            own, count = ranks[values.index], groups.nunique()
            within = (own - own.groupby(groups).transform("mean")).pow(2).sum()
            between = (own - own.mean()).pow(2).sum() - within
            by_chance = (count - 1) * within / (len(own) - count) if len(own) > count else between
            shares[name] = max(0.0, (between - by_chance) / (ranks.var() * (len(ranks) - 1)))
        return dict(sorted(shares.items(), key=lambda each: -each[1]))

    def _effect(self, name: str, metric: str) -> Chart:
        values, scores = self._settings[name], self._metrics[metric].to_numpy()
        if _is_range(values):
            across = Axis(name, log=values.max() >= 8 * values.min())
            return Chart(name, across, self._axis(metric), self._dots(values.to_numpy(float), scores))
        codes, choices = pd.factorize(values, sort=True)
        places = np.where(codes < 0, np.nan, codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes)))
        medians = []
        for code in range(len(choices)):
            median, label = np.median(scores[codes == code]), "median" if code == 0 else ""
            medians.append(Series([code - 0.35, code + 0.35], [median, median], "line", 1, label))
        names = [f"{each:g}" if isinstance(each, float) else str(each).rpartition("/")[2] for each in choices]
        return Chart(name, Axis(name, categories=names), self._axis(metric), [*self._dots(places, scores), *medians])

    def _dots(self, x: np.ndarray, y: np.ndarray) -> list[Series]:
        complete, pruned = ~self._pruned, self._pruned
        stopped = [Series(x[pruned], y[pruned], "rings", label="pruned")] if pruned.any() else []
        return [*stopped, Series(x[complete], y[complete])]

    def _axis(self, metric: str) -> Axis:
        return Axis(f"{metric} ({'higher' if Objective.named(metric).is_maximised else 'lower'} is better)")


def _is_range(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_CATEGORIES
