"""Early stopping of trials that trail their peers."""

import math

import optuna
from optuna.trial import FrozenTrial

from speaker_platform.search.trials.view import view_of

# Trials report at tenths of their epochs, so that short and long ones are compared at the same point of their schedule.
STEPS = 10
# The user attribute that holds a trial's family.
FAMILY = "family"


class FamilyPruner(optuna.pruners.BasePruner):
    """The median rule among trials of one family, so that a family is not wiped out for learning slowly at first."""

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
