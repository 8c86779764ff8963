"""A study that shows Optuna's samplers and pruners only some of its trials, as its Hyperband brackets do."""

from collections.abc import Callable, Container
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState


class StudyView(optuna.Study):
    def __init__(self, study: optuna.Study, select: Callable[[list[FrozenTrial]], list[FrozenTrial]]) -> None:
        vars(self).update(vars(study))
        self._selected = select(study.get_trials(deepcopy=False))

    def _get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: Any = False
    ) -> list[FrozenTrial]:
        return [trial for trial in self._selected if states is None or trial.state in states]
