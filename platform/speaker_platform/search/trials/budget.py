"""How a search's trials and time are divided among its stages, and among the points of a grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# The deadline is worked out at most this often, since that takes ranking every trial.
_DEADLINE_SECONDS = 1.0


@dataclass(frozen=True)
class Mark:
    """A point in a search: how many trials it has started, and what its clock reads. Either can be infinite."""

    trials: float
    seconds: float


class TrialBudget:
    """Says when the current stage must end. Each stage gets its share of what the earlier ones left.

    It knows the time only through `clock`, which gives the seconds of budget used so far.
    """

    def __init__(
        self,
        most_trials: float,
        deadline: Callable[[], float],
        clock: Callable[[], float],
        *,
        stops_early: bool = False,
    ) -> None:
        """`deadline` is when all trials must end. It may move, as the cost of choosing the model becomes known."""
        self.most_trials, self.clock, self._find_deadline = most_trials, clock, deadline
        self.stops_early = stops_early
        self._deadline, self._deadline_found_at = math.inf, -math.inf
        self.stage_start, self._stage_share = Mark(0, 0.0), 1.0

    @property
    def deadline(self) -> float:
        now = self.clock()
        if now > self._deadline_found_at + _DEADLINE_SECONDS:
            self._deadline, self._deadline_found_at = self._find_deadline(), now
        return self._deadline

    def begin_stage(self, start: Mark, shares: Sequence[float]) -> None:
        """`shares` are those of this stage and of each later one."""
        self.stage_start, self._stage_share = start, shares[0] / sum(shares)

    @property
    def stage_end(self) -> Mark:
        """The stage starts no more trials once the search has reached either count."""
        start, share = self.stage_start, self._stage_share
        trials = self.most_trials
        if math.isfinite(trials):
            trials = min(trials, start.trials + max(1, round((trials - start.trials) * share)))
        return Mark(trials, start.seconds + (self.deadline - start.seconds) * share)

    @property
    def is_timed(self) -> bool:
        return math.isfinite(self.deadline)

    def grid_point_deadline(self, *, points_left: float, trials_started: int, running: int, slots: int) -> float:
        """When a grid point that starts now must end, so that each gets an equal part of the stage's remaining time."""
        now, end = self.clock(), self.stage_end
        # Those that are running are half done, on average.
        points = min(points_left, end.trials - trials_started) + running / 2
        return now + (end.seconds - now) / max(1.0, points / slots)
