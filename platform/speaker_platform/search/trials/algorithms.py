"""The sampler and the pruner that Optuna is given. Each shows one of Optuna's own only the trials that compare."""

import heapq
import math
from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

# The user attribute that holds the tasks that a trial trains. It is set before anything is sampled.
TASKS = "tasks"
# Trials report at tenths of their epochs, so that short and long ones are compared at the same point of their schedule.
STEPS = 10
# The user attribute that holds a trial's family, with the share of the speakers that it trains on.
FAMILY = "family"
_RANDOM_TRIALS = 5
# TPE's cost grows with its history, so it sees only the best and the latest trials.
_BEST_SEEN, _LATEST_SEEN = 25, 100


class BranchwiseTpe(optuna.samplers.BaseSampler):
    """Samples a trial's settings from the trials of its own outermost branch alone. It is told the branch.

    Plain TPE would find no good trial in any branch but the leading one, and so learn nothing there. It also learns
    only from trials that train the same tasks, since no others have comparable scores.
    """

    def __init__(self, fork: str | None, seed: int) -> None:
        self._fork = fork
        self._tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        self._proposal: tuple[int, optuna.Study, dict[str, Any]] | None = None

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if self._fork is not None and self._fork not in trial.params:
            # Such as the trial to start from, which is drawn before the branch.
            history = view_of(study, _notable(_with_same_tasks(study, trial)))
            return self._tpe.sample_independent(history, trial, param_name, param_distribution)
        if self._proposal is None or self._proposal[0] != trial.number:
            self._proposal = (trial.number, *self._propose(study, trial))
        _, branch, joint = self._proposal
        if param_name in joint:
            return joint[param_name]
        return self._tpe.sample_independent(branch, trial, param_name, param_distribution)

    def _propose(self, study: optuna.Study, trial: FrozenTrial) -> tuple[optuna.Study, dict[str, Any]]:
        """The parameters that every trial of the branch has are sampled jointly."""
        fork = self._fork or ""
        peers = [each for each in _with_same_tasks(study, trial) if each.params.get(fork) == trial.params.get(fork)]
        branch = view_of(study, _notable(peers))
        shared = optuna.search_space.intersection_search_space(branch.get_trials(deepcopy=False), include_pruned=True)
        open_ones = {name: each for name, each in shared.items() if name not in trial.params and not each.single()}
        return branch, self._tpe.sample_relative(branch, trial, open_ones)


def _with_same_tasks(study: optuna.Study, trial: FrozenTrial) -> list[FrozenTrial]:
    tasks = trial.user_attrs[TASKS]
    return [each for each in study.get_trials(deepcopy=False) if each.user_attrs.get(TASKS) == tasks]


def _notable(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    older = (trial for trial in trials[:-_LATEST_SEEN] if trial.state == optuna.trial.TrialState.COMPLETE)
    best = heapq.nsmallest(_BEST_SEEN, older, key=lambda trial: trial.values)
    return [*sorted(best, key=lambda trial: trial.number), *trials[-_LATEST_SEEN:]]


class FamilyPruner(optuna.pruners.BasePruner):
    """Prunes a trial whose best cost so far is worse than the median of its family's at the same step.

    Comparing only within a family keeps one from being wiped out for learning slowly at first. Nothing is pruned
    before two of the family's trials are complete, or before three tenths of its own epochs.
    """

    def __init__(self) -> None:
        self._median = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=3)

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        family = trial.user_attrs[FAMILY]
        peers = [each for each in study.get_trials(deepcopy=False) if each.user_attrs.get(FAMILY) == family]
        return self._median.prune(view_of(study, peers), trial)


def curve_steps(costs: list[float], epochs: int) -> dict[int, float]:
    """The best cost so far at each step that the curve has passed."""
    ends = {step: math.ceil(step * epochs / STEPS) for step in range(1, STEPS)}
    return {step: min(costs[:end]) for step, end in ends.items() if end <= len(costs) and end < epochs}


def view_of(study: optuna.Study, trials: Sequence[FrozenTrial]) -> optuna.Study:
    """A read-only study with the directions of `study`, whose whole history is `trials`.

    Adding the trials to a new study would do the same, but copies each, which takes longer than a small trial trains.
    """
    return optuna.create_study(
        study_name="view", storage=_FixedHistory(trials), directions=study.directions, sampler=study.sampler
    )


class _FixedHistory(optuna.storages.InMemoryStorage):
    def __init__(self, trials: Sequence[FrozenTrial]) -> None:
        super().__init__()
        self._history = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._history if states is None or trial.state in states]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        """TPE leaves its proposal here for samplers in other processes, and there are none."""
