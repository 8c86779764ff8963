"""Which trials are worth training again, and what that will cost."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from speaker_platform.record.fits import FOLDS, Fit, FitData
from speaker_platform.record.state import Family, SearchRecord, TrialRecord, comparable_costs
from speaker_trainers.tasks.objective import RELATIVE_ERROR, Objective

MOST_FINALISTS = 24
MOST_SEEDS = 3
# With no time limit, finalists add about a quarter to the training of a search.
TRIALS_PER_FINALIST = 25
# Of a time budget.
FINAL_SHARE = 0.35
# A refit has a quarter more rows than a trial.
_REFIT_COST = 1.25
# Of a cross-validated trial's time. Its five folds share the work of each step, so one costs more than a fifth.
_REFIT_COST_AFTER_FOLDS = 0.6
_LEADERS = 50
# A sampler fills the top with near copies of its favourite. Past this many, they wait for the other families.
_OF_A_FAMILY_IN_A_ROW = 8
_OVERHEAD_SECONDS = 0.15


@dataclass(frozen=True)
class Finalists:
    """The trials to cross-validate, and what that will cost."""

    trials: list[TrialRecord]
    # Of one slot's time, for their folds and one refit each.
    seconds: float


def fold_fits(trial: int) -> list[Fit]:
    return [Fit(trial=trial, data=FitData.without_fold(number)) for number in range(FOLDS)]


def refit(trial: int, repeat: int = 0) -> Fit:
    return Fit(trial=trial, data=FitData.all_development(), repeat=repeat)


def fit_seconds(trial: TrialRecord) -> float:
    return (trial.end.seconds if trial.end else 0.0) + _OVERHEAD_SECONDS


def refit_seconds(trial: TrialRecord) -> float:
    return fit_seconds(trial) * (_REFIT_COST_AFTER_FOLDS if trial.start.is_cross_validated else _REFIT_COST)


def in_order_of_promise(record: SearchRecord) -> list[TrialRecord]:
    """The candidates for finalists. Ensembles gain from variety, so several rankings take turns.

    They are: the best overall, the best at each task, the best of each family, and the rest of the second family.
    """
    trials = record.pareto_front() if len(record.settings.objectives) > 1 else record.contenders()
    trials = [trial for trial in trials if trial.start.is_full_fidelity] or trials
    families: dict[Family, list[TrialRecord]] = defaultdict(list)
    for trial in trials:
        families[trial.family].append(trial)
    by_family = [members[0] for members in families.values()]
    runners_up = [trial for members in list(families.values())[1:2] for trial in members[1:_OF_A_FAMILY_IN_A_ROW]]
    by_task = (_best_at(task, trials) for task in record.settings.tasks)
    turns = itertools.zip_longest(trials[:_LEADERS], *by_task, by_family, runners_up)
    ordered = dict.fromkeys(trial for turn in turns for trial in turn if trial)
    places: dict[Family, Iterator[int]] = defaultdict(itertools.count)
    return sorted(ordered, key=lambda trial: next(places[trial.family]) // _OF_A_FAMILY_IN_A_ROW)


def _best_at(task: str, trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    costs = comparable_costs(trials, Objective(RELATIVE_ERROR, task))
    return heapq.nsmallest(_LEADERS, trials, key=costs.__getitem__)


def affordable(
    candidates: Sequence[TrialRecord], seconds: float, most: int, is_trained: Callable[[Fit], bool]
) -> Finalists:
    """The first candidates whose folds and refit can be trained in `seconds`, up to `most` of them.

    There are none if the leading candidate does not fit, unless some folds are trained already.
    """
    costs = {}
    for trial in candidates:
        if trial.start.inherits is not None:
            # Inherited weights have seen the rows that a fold would hold out.
            continue
        folds = sum(not is_trained(fit) for fit in fold_fits(trial.number))
        costs[trial] = fit_seconds(trial) * folds
        if not is_trained(refit(trial.number)):
            costs[trial] += refit_seconds(trial)
    begun = [trial for trial in costs if is_trained(fold_fits(trial.number)[0])]
    if not begun and not (candidates and candidates[0] in costs and costs[candidates[0]] <= seconds):
        return Finalists([], 0.0)
    trials: list[TrialRecord] = []
    total = 0.0
    for trial, cost in costs.items():
        if (total + cost <= seconds or not cost) and len(trials) < most:
            trials.append(trial)
            total += cost
    return Finalists(trials, total)
