"""Shows one of Optuna's samplers or pruners only some of a study's trials, through Optuna's public storage API."""

from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState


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
