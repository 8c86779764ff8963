"""A search's trials, as the scheduler's source of fits. All that happens to them is journalled first."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import asdict

from speaker_platform.errors import Unresumable
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.record.state import TrialRecord, ranked
from speaker_platform.search.fits import Fits
from speaker_platform.search.scheduler import Ending, FitSource
from speaker_platform.search.starting_points import describe_starting_points
from speaker_platform.search.trials.budget import Mark, TrialBudget
from speaker_platform.search.trials.keeping import delete_outranked_weights
from speaker_platform.search.trials.racing import RaceClock, why_to_stop
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.search.workers.messages import Progress
from speaker_platform.spaces.space import Space

_FAILURES_BEFORE_GIVING_UP = 12
_EMPTY_TRIALS_BEFORE_GIVING_UP = 50


class TrialSource(FitSource):
    """Goes through a search's stages. Each stage's study proposes and prunes trials, and the budget says for how long.

    It takes up where the journal left off, and first hands out the trials that an earlier run did not finish. A stage
    begins once every trial of the one before has ended.
    """

    def __init__(self, space: Space, fits: Fits, budget: TrialBudget) -> None:
        self._space, self._fits, self._budget = space, fits, budget
        self._journal, self._record = fits.journal, fits.journal.record
        self._interrupted = deque(trial for trial in self._record.trials.values() if trial.end is None)
        # Those that were handed out and have not ended, each with the time by which it must.
        self._deadlines: dict[TrialRecord, float] = {}
        self._has_result = bool(self._record.contenders())
        self._has_stopped_early = False
        if not self._record.trials:
            for line in describe_starting_points(space, self._record.settings):
                self._journal.note(line)
        begun = {trial.start.stage for trial in self._record.trials.values()}
        self._enter_stage(max((n for n, stage in enumerate(space.plan.stages) if stage.name in begun), default=0))

    def fits_left(self) -> float:
        return len(self._interrupted) + self._budget.most_trials - len(self._record.trials)

    def has_next(self) -> bool:
        if self._interrupted:
            return True
        end = self._budget.stage_end
        if len(self._record.trials) >= end.trials or self._stage.points_left == 0 or self._has_stopped_early:
            return False
        # However short the time, a search needs a result to register.
        needs_a_trial = not self._has_result and not self._deadlines
        return self._budget.clock() < end.seconds or needs_a_trial

    def is_exhausted(self) -> bool:
        return not self.has_next() and not self._has_next_stage()

    def next_fit(self) -> Fit:
        deadline = self._next_deadline()
        trial = self._interrupted.popleft() if self._interrupted else self._new_trial()
        self._deadlines[trial] = deadline
        return trial.fit

    def tend(self) -> list[Fit]:
        while not self._deadlines and not self.has_next() and self._has_next_stage():
            self._enter_stage(self._stage_index + 1)
        now, stage_end = self._budget.clock(), self._budget.stage_end.seconds
        overdue = [trial for trial, deadline in self._deadlines.items() if now > min(deadline, stage_end)]
        if overdue and not self._can_spare_trials(now):
            overdue = [trial for trial in overdue if trial.curve]
        return [trial.fit for trial in overdue]

    def on_progress(self, fit: Fit, progress: Progress) -> str:
        if progress.latency and not self._record.trials[fit.trial].latency:
            self._journal.append(events.Timed(number=fit.trial, latency=progress.latency))
        if progress.curve:
            self._journal.append(events.Epochs(number=fit.trial, first=progress.first, curve=progress.curve))
        if self._stage.study.should_prune(self._record.trials[fit.trial]):
            return "behind the median of its family"
        return ""

    def on_lost(self, fit: Fit) -> None:
        self._journal.note(f"A worker was lost; trial {fit.trial} goes on from its last checkpoint.")
        self._deadlines[self._record.trials[fit.trial]] = self._next_deadline()

    def on_end(self, fit: Fit, ending: Ending) -> None:
        trial = self._record.trials[fit.trial]
        self._journal.append(events.TrialEnded(number=trial.number, **asdict(ending)))
        del self._deadlines[trial]
        self._stage.study.tell(trial)
        delete_outranked_weights(trial, self._record, self._journal.folder)
        self._has_result = self._has_result or bool(self._record.contenders())
        if not self._has_result and self._is_hopeless():
            raise all_failed(self._record.trials.values())
        if not self._has_stopped_early and (reason := self._why_to_stop()):
            self._has_stopped_early = True
            self._journal.note(reason)

    def _why_to_stop(self) -> str:
        """Only the last stage ends early. A grid has its own end, and several objectives have no one leader."""
        is_open_ended = math.isinf(self._stage.points_left) and len(self._record.settings.objectives) == 1
        if not self._budget.stops_early or not is_open_ended or self._has_next_stage():
            return ""
        if not self._stage.has_tried_every_branch:
            return ""
        return why_to_stop([trial for trial in self._stage.trials if self._record.has_every_task(trial)])

    def _new_trial(self) -> TrialRecord:
        budget, clock = self._budget, None
        if budget.is_timed:
            clock = RaceClock(
                budget.clock(), budget.stage_start.seconds, budget.stage_end.seconds, self._fits.pool.slots
            )
        started = self._stage.next_trial(clock=clock, is_subset=self._fits.is_subset(self._stage.data))
        self._journal.append(started)
        trial = self._record.trials[started.number]
        self._stage.trials.append(trial)
        return trial

    def _next_deadline(self) -> float:
        """Only the points of a grid have deadlines of their own."""
        if math.isinf(self._stage.points_left):
            return math.inf
        return self._budget.grid_point_deadline(
            points_left=self._stage.points_left,
            trials_started=len(self._record.trials),
            running=len(self._deadlines),
            slots=self._fits.pool.slots,
        )

    def _can_spare_trials(self, now: float) -> bool:
        """Whether to stop trials that have no epoch yet. A search needs a result, and a stage one to hand on."""
        if not self._has_result or now <= self._budget.stage_end.seconds:
            return False
        return now > self._budget.deadline or bool(ranked(self._stage.trials))

    def _has_next_stage(self) -> bool:
        is_last = self._stage_index + 1 == len(self._space.plan.stages)
        return not is_last and len(self._record.trials) < self._budget.most_trials

    def _enter_stage(self, index: int) -> None:
        stages, trials_started = self._space.plan.stages, len(self._record.trials)
        has_folds = self._fits.folds.can_cross_validate and self._space.plan.finalists != 0
        self._stage_index = index
        self._stage = StageRun(self._space, stages[index], self._record, has_folds=has_folds)
        if self._stage.lacks_parents:
            self._journal.note(f"Stage {stages[index].name} is skipped: what it starts from has no result.")
        self._fits.require([Fit(trial=number) for number in self._stage.inherited], "Training again what was damaged")

        start = Mark(trials_started, self._budget.clock())
        if self._stage.trials:
            first = self._stage.trials[0].start
            start = Mark(first.number, first.elapsed)
        self._budget.begin_stage(start, [stage.share for stage in stages[index:]])
        if self._budget.is_timed or self._budget.stage_end.trials - trials_started < self._stage.points_left:
            self._stage.spread_grid()
        stage_name = f", stage {stages[index].name}" if len(stages) > 1 else ""
        self._journal.doing(f"Searching on {self._fits.pool.describe()}{stage_name}")

    def _is_hopeless(self) -> bool:
        """Whether to give up a search that has no result: many trials failed, or all the earliest came to nothing.

        The second does not apply to a grid, which has an end of its own.
        """
        if self._record.counts()["failed"] >= _FAILURES_BEFORE_GIVING_UP:
            return True
        earliest = itertools.islice(self._record.trials.values(), _EMPTY_TRIALS_BEFORE_GIVING_UP)
        all_empty = sum(trial.produced_no_result for trial in earliest) == _EMPTY_TRIALS_BEFORE_GIVING_UP
        return all_empty and math.isinf(self._stage.points_left)


def all_failed(trials: Iterable[TrialRecord]) -> Unresumable:
    """The error for a search without a result, with its trials' most common reasons."""
    reasons = Counter(trial.end.reason for trial in trials if trial.end)
    lines = [f"  {count} x {reason}" for reason, count in reasons.most_common(5)]
    return Unresumable("\n".join(["no trial gave a model for every task:", *lines]))
