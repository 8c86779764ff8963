"""TPE for spaces with branches."""

import heapq
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from speaker_platform.search.trials.view import view_of

# The user attribute that holds the tasks that a trial trains. It is set before anything is sampled.
TASKS = "tasks"
_RANDOM_TRIALS = 5
# TPE's cost grows with its history, so it sees only the best and the latest trials.
_BEST_SEEN, _LATEST_SEEN = 25, 100


class BranchwiseTpe(optuna.samplers.BaseSampler):
    """Chooses the outermost branch from all trials, then everything else from that branch's trials alone.

    Plain TPE would find no good trial in any branch but the leading one, and so learn nothing there. Either way it
    learns only from trials that train the same tasks, since no others have comparable scores.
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
