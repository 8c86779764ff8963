"""What a search's trials show about its settings, on validation speakers. This is observed, not controlled.

Everything is worked out within a family. The sampler tries the good families most, and families have different
ranges, so over all trials together a value would get the credit of the family that happened to use it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from speaker_platform.reports.families import FamilyTrials
from speaker_platform.reports.rendering import Table, format_metric, format_setting, metric_label
from speaker_trainers.tasks.objective import RELATIVE_ERROR, Objective

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

FEWEST_FOR_IMPORTANCE = 20
_MOST_CATEGORIES = 8
_MOST_SPANS, _FEWEST_IN_SPAN = 4, 4


@dataclass(frozen=True)
class Level:
    """The trials of one family that share a setting's value, or a span of its values."""

    # Of a span, the median value.
    value: Any
    label: str
    trials: int
    median: float


@dataclass(frozen=True)
class FamilyEffect:
    """How one family's scores go with one setting."""

    family: FamilyTrials
    # A row per trial to which the setting applies: `value`, `score` and `is_pruned`.
    trials: pd.DataFrame
    levels: list[Level]


@dataclass(frozen=True)
class ObservedEffect:
    """One setting against one metric, in each family whose trials varied it."""

    setting: str
    metric: str
    # Whether its values are numbers from a range, as opposed to a few choices.
    is_range: bool
    families: list[FamilyEffect]

    def table(self) -> Table:
        rows = [
            [each.family.name, level.label, format_metric(self.metric, level.median), f"{level.trials:,}"]
            for each in self.families
            for level in each.levels
        ]
        return Table(["Family", self.setting, f"Median {metric_label(self.metric)}", "Trials"], rows)


def observed_effect(families: Sequence[FamilyTrials], setting: str) -> ObservedEffect | None:
    """None if no family varied the setting. A task's loss weight is set against that task's own error."""
    varying = [family for family in families if setting in family.settings]
    if not varying:
        return None
    first = varying[0].scored[0]
    task = setting.removesuffix("_weight")
    metric = Objective(RELATIVE_ERROR, task).name if task in first.tasks else first.objective.name
    is_range = _is_range(pd.concat([family.settings[setting].dropna() for family in varying]))
    effects = []
    for family in varying:
        trials = pd.DataFrame(
            {
                "value": family.settings[setting],
                "score": [trial.metrics.get(metric, np.nan) for trial in family.scored],
                "is_pruned": [not trial.has_result for trial in family.scored],
            }
        ).dropna()
        effects.append(FamilyEffect(family, trials, _spans(trials) if is_range else _choices(trials)))
    return ObservedEffect(setting, metric, is_range, effects)


def in_natural_order(values: Sequence[Any]) -> list[Any]:
    """Numbers by size, then words."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def _choices(trials: pd.DataFrame) -> list[Level]:
    scores = dict(list(trials.groupby("value", sort=False)["score"]))
    return [
        Level(value, format_setting(value), len(scores[value]), scores[value].median())
        for value in in_natural_order(list(scores))
    ]


def _spans(trials: pd.DataFrame) -> list[Level]:
    """Each holds about as many trials as the others."""
    count = min(max(len(trials) // _FEWEST_IN_SPAN, 1), _MOST_SPANS)
    levels = []
    for _, own in trials.groupby(pd.qcut(trials["value"], count, labels=False, duplicates="drop")):
        ends = dict.fromkeys(map(format_setting, (own["value"].min(), own["value"].max())))
        levels.append(Level(own["value"].median(), " to ".join(ends), len(own), own["score"].median()))
    return levels


def importance(family: FamilyTrials) -> dict[str, float]:
    """Each varied setting's share by Optuna's fANOVA, largest first. Empty if the trials are too few or alike.

    Optuna's default, PED-ANOVA, smooths a setting with few choices so much that Mel bins could never seem to matter.
    """
    costs = np.array([trial.cost for trial in family.scored])
    if len(costs) < FEWEST_FOR_IMPORTANCE or family.settings.empty or not np.isfinite(costs).all():
        return {}
    # Or one trial that diverged would hold most of the variance.
    costs = costs.clip(max=np.quantile(costs, 0.95, method="lower"))
    if costs.min() == costs.max():
        return {}

    import optuna

    columns = {str(name): _as_parameter(values) for name, values in family.settings.items()}
    distributions = {name: distribution for name, (distribution, _) in columns.items()}
    # A new study would announce itself on the terminal.
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    optuna.logging.set_verbosity(verbosity)
    for row, cost in enumerate(costs):
        params = {name: values[row] for name, (_, values) in columns.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=cost))
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, max_depth=6, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _as_parameter(setting: pd.Series) -> tuple["BaseDistribution", list[Any]]:
    """A range or choices that hold the values tried, and a value for every trial, as fANOVA needs."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    # Where it does not apply, any value would have given the same score. A marker would take the credit of the
    # setting that it depends on.
    stand_ins = setting.dropna().sample(len(setting), replace=True, random_state=0).to_numpy()
    values = setting.where(setting.notna(), stand_ins)
    if not _is_range(values):
        return CategoricalDistribution(values.drop_duplicates().tolist()), values.tolist()
    if is_logarithmic(values):
        values = values.map(math.log)
    return FloatDistribution(values.min(), values.max()), values.tolist()


def is_logarithmic(values: pd.Series) -> bool:
    return bool(0 < 5 * values.min() <= values.max())


def _is_range(values: pd.Series) -> bool:
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
        return False
    distinct = values.unique()
    # A value that nobody would type was drawn from a range, however few trials there are.
    return len(distinct) > _MOST_CATEGORIES or any(float(f"{value:.5g}") != value for value in distinct)
