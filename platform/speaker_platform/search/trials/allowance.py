"""How a search's budget is divided among its stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from speaker_platform.spaces.plan import Stage


@dataclass(frozen=True)
class Allowance:
    """A stage ends when the search has started this many trials, or when its clock reads this."""

    trials: float
    seconds: float


def allowance(stages: Sequence[Stage], total: Allowance, used: Allowance) -> Allowance:
    """The allowance of the first of the remaining `stages`, which began at `used`.

    What a stage leaves goes to the later ones.
    """
    share = stages[0].share / sum(stage.share for stage in stages)
    trials = total.trials
    if math.isfinite(trials):
        trials = min(trials, used.trials + max(1, round((trials - used.trials) * share)))
    return Allowance(trials, used.seconds + (total.seconds - used.seconds) * share)
