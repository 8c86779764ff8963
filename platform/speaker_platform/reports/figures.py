"""The report's charts: of a search's trials, of a model's mistakes, and of an ablation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from speaker_platform.corpora.text import counted
from speaker_platform.record.effects import Effect
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.charts import COLOURS, GREY, INK, LONGEST_ROW_LABEL, Chart, Key, shortened
from speaker_platform.reports.effects import ObservedEffect, in_natural_order, is_logarithmic
from speaker_platform.reports.families import FamilyTrials
from speaker_platform.reports.rendering import format_metric, format_setting, metric_label, setting_label, unit_of
from speaker_platform.reports.score_tables import headline_names
from speaker_trainers.tasks.objective import LATENCY, Objective

MOST_PAIRS = 6
_VERDICT_COLOURS = {"better": "#00805c", "worse": "#c24700", "no difference shown": GREY}
_ROW_HEIGHT = 16


class TrialCharts:
    """Charts of trials' scores, in which each family keeps one colour.

    `families` are those drawn: the best of those whose scores can be compared, as many as there are colours.
    """

    def __init__(self, record: SearchRecord, families: Sequence[FamilyTrials]) -> None:
        self._record, self._objective = record, record.settings.objective
        self.families = [family for family in families if family.has_every_task and family.scored][: len(COLOURS)]
        self.colours = {family.name: colour for family, colour in zip(self.families, COLOURS, strict=False)}

    @property
    def trials(self) -> list[TrialRecord]:
        return [trial for family in self.families for trial in family.scored]

    def progress(self) -> Chart:
        metric = self._objective.name
        chart = Chart("Scores over time", "minutes since the search began", _axis_label(metric))
        for family in self.families:
            self._draw_trials(chart, family, [_minutes(trial) for trial in family.scored], _scores(family, metric))
        if by_time := sorted(self._record.contenders(), key=_minutes):
            better = np.fmax if self._objective.is_maximised else np.fmin
            best = better.accumulate([trial.metrics[metric] for trial in by_time])
            chart.line([_minutes(trial) for trial in by_time], best, INK, drawstyle="steps-post")
            chart.keys.append(Key("best so far", "line", INK))
        _finish_scores(chart, "y", metric, [_scores(family, metric) for family in self.families])
        self._explain_marks(chart, has_pruned=not all(trial.has_result for trial in self.trials))
        return chart

    def learning_curves(self) -> list[Chart]:
        """Of each family's best trial."""
        leaders = {family.name: family.ranking[0] for family in self.families if family.ranking}
        if not leaders:
            return []
        charts = []
        for title, metric in (("Validation", self._objective.name), ("Training", "train_loss")):
            chart = Chart(f"{title}: each family's best trial", "epoch", _axis_label(metric))
            for name, trial in leaders.items():
                values = [epoch.get(metric, np.nan) for epoch in trial.curve]
                epochs = np.arange(len(values)) + 1
                chart.line(epochs, values, self.colours[name], marker="o", markersize=5, markevery=[trial.best_epoch])
                chart.keys.append(Key(f"{name} (trial {trial.number})", "line", self.colours[name]))
            chart.axes.locator_params(axis="x", integer=True)
            _finish_scores(chart, "y", metric, [])
            chart.keys.append(Key("the epoch kept", "dot"))
            charts.append(chart)
        return charts

    def trade_offs(self) -> list[Chart]:
        """For the first MOST_PAIRS pairs of tasks."""
        metrics = headline_names(self._record.settings.tasks, self.trials[0].metrics)
        charts = []
        for x, y in list(combinations(metrics, 2))[:MOST_PAIRS]:
            title = f"{metric_label(y, unit=False)} against {metric_label(x, unit=False)}"
            chart = Chart(title, _axis_label(x), _axis_label(y))
            for family in self.families:
                self._draw_trials(chart, family, _scores(family, x), _scores(family, y))
            for best in self._record.contenders()[:1]:
                chart.line([best.metrics[x]], [best.metrics[y]], INK, marker="*", markersize=11)
                chart.keys.append(Key(f"the best trial ({best.number})", "star", INK))
            for axis, metric in (("x", x), ("y", y)):
                _finish_scores(chart, axis, metric, [_scores(family, metric) for family in self.families])
            self._explain_marks(chart, has_pruned=not all(trial.has_result for trial in self.trials))
            charts.append(chart)
        return charts

    def against_latency(self) -> Chart:
        """Of the trials that were timed. There must be one that can win."""
        record, metric = self._record, self._objective.name
        chart = Chart("Error against latency", "milliseconds for a 5 s clip on one core", _axis_label(metric))
        points = {trial: (trial.metrics[LATENCY], score) for trial, score in record.timed_scores().items()}
        for family in self.families:
            if timed := [points[trial] for trial in family.ranking if trial in points]:
                across, up = np.transpose(timed)
                chart.dots(across, up, self.colours[family.name])
                chart.keys.append(Key(family.name, "dot", self.colours[family.name]))
        across, up = np.transpose([points[trial] for trial in record.latency_front()])
        rings = {"marker": "o", "markersize": 7, "markerfacecolor": "none", "drawstyle": "steps-post"}
        chart.line(across, up, INK, **rings)
        chart.keys.append(Key("the front", "ring", INK))
        if (winner := record.winner()) and (latency := record.latency_of(winner)):
            has_folds = any(trial.start.is_cross_validated for trial in self.trials)
            chart.line(
                [latency],
                [(winner.held_out if has_folds else winner.validation)[metric]],
                INK,
                marker="*",
                markersize=11,
            )
            chart.keys.append(Key("the search's model", "star", INK))
        if cap := record.settings.max_latency_ms:
            chart.axes.axvline(cap, color=GREY, linestyle="--")
            chart.keys.append(Key("--max-latency", "line", GREY))
        low, high = chart.axes.dataLim.intervalx
        if high > 5 * low:
            chart.use_log_x()
        _finish_scores(chart, "y", metric, [])
        return chart

    def effect(self, effect: ObservedEffect) -> Chart:
        """A dot per trial, and a line through each family's medians."""
        chart = Chart(effect.setting, setting_label(effect.setting), _axis_label(effect.metric))
        values = pd.concat([each.trials["value"] for each in effect.families])
        choices = [] if effect.is_range else in_natural_order(values.unique().tolist())
        jitter, room = np.random.default_rng(0), 0.6 / len(effect.families)
        for number, each in enumerate(effect.families):
            across, medians = each.trials["value"].tolist(), [level.value for level in each.levels]
            if choices:
                # Side by side, so that one family's dots do not hide another's.
                offset = room * (number + 0.5) - 0.3
                across = [choices.index(value) + offset + room * jitter.uniform(-0.35, 0.35) for value in across]
                medians = [choices.index(value) + offset for value in medians]
            colour = self.colours[each.family.name]
            _draw_dots(chart, across, each.trials["score"], each.trials["is_pruned"], colour, alpha=0.35)
            if len(medians) > 1:
                chart.line(medians, [level.median for level in each.levels], colour, marker="s", markersize=4)
            chart.keys.append(Key(each.family.name, "dot", colour))
        if choices:
            chart.name_x_ticks([format_setting(choice) for choice in choices])
        elif is_logarithmic(values):
            chart.use_log_x()
        _finish_scores(chart, "y", effect.metric, [each.trials["score"].to_numpy() for each in effect.families])
        self._explain_marks(chart, has_pruned=any(each.trials["is_pruned"].any() for each in effect.families))
        chart.keys.append(Key("a family's median", "line"))
        return chart

    def _draw_trials(self, chart: Chart, family: FamilyTrials, x: Iterable[float], y: Iterable[float]) -> None:
        _draw_dots(chart, x, y, [not trial.has_result for trial in family.scored], self.colours[family.name])
        chart.keys.append(Key(family.name, "dot", self.colours[family.name]))

    @staticmethod
    def _explain_marks(chart: Chart, *, has_pruned: bool) -> None:
        chart.keys.append(Key("a finished trial", "dot"))
        if has_pruned:
            chart.keys.append(Key("a pruned trial", "ring"))


def against_truth(table: pd.DataFrame, task: str) -> Chart:
    """A numeric task's test predictions against their labels."""
    table = table[table[f"{task}_true"].notna()]
    truth, predicted = table[f"{task}_true"], table[f"{task}_predicted"]
    unit = f" ({unit})" if (unit := unit_of(f"{task}_mae")) else ""
    chart = Chart(f"Predicted against true {task}", f"true {task}{unit}", f"predicted {task}{unit}")
    chart.dots(truth, predicted, COLOURS[0], alpha=0.55 if len(table) < 500 else 0.2)
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    chart.line(ends, ends, INK)
    chart.keys += [Key("a test clip", "dot", COLOURS[0]), Key("a perfect prediction", "line", INK)]
    return chart


def forest_plots(effects: Iterable[Effect]) -> dict[str, Chart]:
    """By metric, in alphabetical order: each change's paired difference with its interval."""
    by_metric: dict[str, list[Effect]] = defaultdict(list)
    for effect in effects:
        by_metric[effect.metric].append(effect)
    return {metric: _forest_plot(by_metric[metric]) for metric in sorted(by_metric)}


def _forest_plot(effects: list[Effect]) -> Chart:
    rows: list[str | Effect] = []
    for setting in dict.fromkeys(effect.setting for effect in effects):
        rows += [setting, *(effect for effect in effects if effect.setting == setting)]
    metric, unit = effects[0].metric, effects[0].unit
    side = "right" if Objective.named(metric).is_maximised else "left"
    x_label = f"{unit or 'difference'} ({side} is better)"
    chart = Chart(
        f"Change in {metric_label(metric, unit=False)}", x_label, height=50 + _ROW_HEIGHT * len(rows), left=190
    )
    chart.axes.set(yticks=[], ylim=(len(rows) - 0.4, -0.6))
    chart.axes.locator_params(axis="x", nbins=4)
    chart.axes.axvline(0, color=INK, linewidth=1)
    chart.axes.spines["left"].set_visible(False)
    for place, row in enumerate(rows):
        if isinstance(row, str):
            chart.row_label(place, setting_label(row), weight="bold")
            continue
        chart.row_label(place, _change(row))
        colour = _VERDICT_COLOURS[row.verdict]
        low, high = row.interval
        chart.line([low, row.difference, high], [place] * 3, colour, marker="o", markersize=5, markevery=[1])
    chart.keys += [Key(verdict, "dot", colour) for verdict, colour in _VERDICT_COLOURS.items()]
    chart.keys.append(Key("95% interval", "line"))
    return chart


def _change(effect: Effect) -> str:
    """Such as `cnn: 3 → 5`. Where room is short it leaves out the old value, which the table has."""
    old, new = format_setting(effect.reference), format_setting(effect.value)
    whole = f"{effect.family}: {old} → {new}"
    return whole if len(whole) <= LONGEST_ROW_LABEL else f"{shortened(effect.family, 22)} → {new}"


def _draw_dots(
    chart: Chart, x: Iterable[float], y: Iterable[float], is_pruned: Iterable[bool], colour: str, alpha: float = 0.55
) -> None:
    across, up, pruned = np.array(list(x), float), np.array(list(y), float), np.array(list(is_pruned), bool)
    chart.dots(across[pruned], up[pruned], colour, hollow=True, alpha=alpha + 0.2)
    chart.dots(across[~pruned], up[~pruned], colour, alpha=alpha)


def _finish_scores(chart: Chart, axis: str, metric: str, by_family: Sequence[np.ndarray]) -> None:
    """Keeps an axis to scores that are possible, and ends an error's before outliers that would flatten the rest."""
    is_share = Objective.named(metric).is_maximised
    low, high = chart.axes.get_xlim() if axis == "x" else chart.axes.get_ylim()
    margin = 0.03 * (high - low)
    chart.axes.set(**{f"{axis}lim": (max(low, -margin), min(high, 1 + margin) if is_share else high)})
    if metric.endswith("accuracy"):
        getattr(chart.axes, f"{axis}axis").set_major_formatter(lambda value, _: f"{100 * value:.4g}%")
    finite = [scores[np.isfinite(scores)] for scores in by_family if np.isfinite(scores).any()]
    if is_share or not finite:
        return
    every = np.concatenate(finite)
    # Twice as far from the best score as the worst family's upper quartile.
    lowest, end = every.min(), 2 * max(np.quantile(scores, 0.75) for scores in finite) - every.min()
    if end > lowest and (beyond := int((every > end).sum())):
        chart.axes.set(**{f"{axis}lim": (lowest - 0.05 * (end - lowest), end)})
        worse = f"{metric_label(metric, unit=False)} above {format_metric(metric, end)}"
        chart.notes.append(f"Off the chart: {counted(beyond, 'trial')} with {worse}.")


def _axis_label(metric: str) -> str:
    return "training loss" if metric == "train_loss" else metric_label(metric)


def _scores(family: FamilyTrials, metric: str) -> np.ndarray:
    return np.array([trial.metrics.get(metric, np.nan) for trial in family.scored], float)


def _minutes(trial: TrialRecord) -> float:
    """When it ended, on the search's clock."""
    return trial.end.elapsed / 60 if trial.end else np.nan
