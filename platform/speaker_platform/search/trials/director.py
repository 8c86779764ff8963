"""Starts trials, follows their progress, prunes and retries them, and writes all of it to the journal first."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from speaker_platform.errors import Unresumable
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.record.state import OUT_OF_TIME, TrialRecord, ranked
from speaker_platform.search.fits import Fits
from speaker_platform.search.trials.allowance import Allowance, allowance
from speaker_platform.search.trials.keeping import outranked_by_ending
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.search.workers.messages import Progress
from speaker_platform.search.workers.pool import Placement
from speaker_platform.spaces.space import Space

_FAILURES_BEFORE_GIVING_UP = 12
_EMPTY_TRIALS_BEFORE_GIVING_UP = 50


@dataclass
class _Running:
    """A trial on a worker. Its times are on the journal's clock."""

    trial: TrialRecord
    placement: Placement
    started: float
    deadline: float
    is_cut: bool = False


class TrialDirector:
    """Runs a search's stages within its budget. Tune calls `tend`, `start_next` and `report` until `is_done`."""

    def __init__(self, space: Space, fits: Fits, most_trials: float, deadline: Callable[[], float]) -> None:
        """`deadline` is when trials must end, on the journal's clock. It may move as their cost becomes known."""
        self._space, self._fits, self._most_trials, self._deadline = space, fits, most_trials, deadline
        self.pool, self._journal, self._record = fits.pool, fits.journal, fits.journal.record
        self._running: dict[str, _Running] = {}
        self._waiting = deque(trial for trial in self._record.trials.values() if trial.end is None)
        self._has_result = bool(self._record.contenders())
        self._known_deadline = (-math.inf, 0.0)
        self.error: BaseException | None = None
        begun = {trial.start.stage for trial in self._record.trials.values()}
        self._enter(max((n for n, stage in enumerate(space.plan.stages) if stage.name in begun), default=0))

    @property
    def is_done(self) -> bool:
        return not (self._running or self._waiting or self._may_start() or self._has_next_stage())

    def tend(self) -> None:
        """Keeps the workers up, cuts short the trials whose time is over, and moves on from a finished stage."""
        unstarted = min(self._most_trials - len(self._record.trials), self.pool.slots)
        self.pool.tend(int(max(1, unstarted + len(self._running) + len(self._waiting))))
        now, stage_end = self._journal.elapsed(), self._allowance().seconds
        for running in self._running.values():
            if running.is_cut or now <= min(running.deadline, stage_end):
                continue
            # However short the time, a search needs a result to register, and a stage one to hand on.
            is_spare = self._has_result and now > stage_end and (now > self._search_end() or ranked(self._stage.trials))
            if running.trial.curve or is_spare:
                running.is_cut = True
                self.pool.cut(running.placement)
        while not (self._running or self._waiting or self._may_start()) and self._has_next_stage():
            self._enter(self._stage_index + 1)

    def start_next(self, name: str) -> Placement | None:
        """Places a trial on a free worker, under Tune's `name` for it. None if no trial can start now."""
        while (self._waiting or self._may_start()) and (worker := self.pool.free_worker()):
            now, deadline = self._journal.elapsed(), self._fair_deadline()
            trial = self._waiting.popleft() if self._waiting else self._new_trial()
            try:
                assignment = self._fits.assignment(Fit(trial=trial.number))
            except ValueError as error:
                self._end(trial, state="failed", reason=f"invalid config: {error}")
                continue
            self._running[name] = _Running(trial, self.pool.place(worker, assignment), now, deadline)
            return self._running[name].placement
        return None

    def report(self, name: str, progress: Progress) -> bool:
        """Journals a trial's progress, and returns whether it goes on."""
        try:
            return name in self._running and self._take_progress(name, progress)
        except Exception as error:
            self.error = error
            raise

    def _take_progress(self, name: str, progress: Progress) -> bool:
        running = self._running[name]
        trial, placement = running.trial, running.placement
        if progress.curve:
            self._journal.append(events.Epochs(number=trial.number, first=progress.first, curve=progress.curve))
        should_prune = self._stage.study.should_prune(trial)
        if progress.end is None and not should_prune:
            return True
        del self._running[name]
        seconds = progress.seconds or self._journal.elapsed() - running.started
        facts = {"seconds": round(seconds, 3), "node": placement.worker.address}
        if progress.end is None:
            self.pool.release(placement, is_wanted=False)
            self._end(trial, state="pruned", reason="behind the median of its family", **facts)
        elif (progress := self.pool.settle(placement, progress, len(trial.curve))).end == "lost":
            self._journal.note(f"A worker was lost; trial {trial.number} goes on from its last checkpoint.")
            self._waiting.append(trial)
        elif progress.end == "failed":
            self._end(trial, state="failed", reason=progress.reason, **facts)
        elif progress.end == "complete":
            self._end(trial, state="complete", weights_bytes=progress.stored_bytes, **facts)
        else:
            reason = progress.reason or OUT_OF_TIME
            self._end(trial, state="pruned", reason=reason, weights_bytes=progress.stored_bytes, **facts)
        return False

    def _new_trial(self) -> TrialRecord:
        timed = math.isfinite(self._allowance().seconds)
        is_subset = self._fits.is_subset(self._stage.data)
        started = self._stage.next_trial(elapsed=self._journal.elapsed() if timed else None, is_subset=is_subset)
        self._journal.append(started)
        self._stage.trials.append(self._record.trials[started.number])
        return self._stage.trials[-1]

    def _end(self, trial: TrialRecord, **outcome: object) -> None:
        self._journal.append(events.TrialEnded.model_validate({"number": trial.number, **outcome}))
        self._stage.study.tell(trial)
        self._has_result = self._has_result or bool(self._record.contenders())
        for outranked in outranked_by_ending(trial, self._record):
            for path in self._journal.folder.fit(outranked.number):
                path.unlink(missing_ok=True)
        if not self._has_result and self._is_hopeless():
            raise all_failed(self._record.trials.values())

    def _is_hopeless(self) -> bool:
        """Whether to give up a search that has no result: many trials failed, or all the earliest came to nothing.

        The second does not apply to a grid, which has an end of its own.
        """
        earliest = itertools.islice(self._record.trials.values(), _EMPTY_TRIALS_BEFORE_GIVING_UP)
        all_empty = sum(trial.produced_no_result for trial in earliest) == _EMPTY_TRIALS_BEFORE_GIVING_UP
        has_failed = self._record.counts()["failed"] >= _FAILURES_BEFORE_GIVING_UP
        return has_failed or (all_empty and math.isinf(self._stage.points_left))

    def _enter(self, index: int) -> None:
        self._stage_index = index
        self._stage = StageRun(self._space, self._space.plan.stages[index], self._record)
        if self._stage.lacks_parents:
            self._journal.note(f"Stage {self._stage.stage.name} is skipped: what it starts from has no result.")
        self._fits.require([Fit(trial=number) for number in self._stage.inherited], "Training again what was damaged")
        first = self._stage.trials[0].start if self._stage.trials else None
        self._used = (
            Allowance(first.number, first.elapsed)
            if first
            else Allowance(len(self._record.trials), self._journal.elapsed())
        )
        limit = self._allowance()
        if math.isfinite(limit.seconds) or limit.trials - len(self._record.trials) < self._stage.points_left:
            self._stage.spread_grid()
        stage_name = f", stage {self._stage.stage.name}" if len(self._space.plan.stages) > 1 else ""
        self._journal.doing(f"Searching on {self.pool.describe()}{stage_name}")

    def _allowance(self) -> Allowance:
        remaining = self._space.plan.stages[self._stage_index :]
        return allowance(remaining, Allowance(self._most_trials, self._search_end()), self._used)

    def _search_end(self) -> float:
        """When trials must end. It is worked out only once a second, since that takes ranking every trial."""
        if (now := self._journal.elapsed()) > self._known_deadline[0] + 1:
            self._known_deadline = (now, self._deadline())
        return self._known_deadline[1]

    def _may_start(self) -> bool:
        limit = self._allowance()
        has_time = self._journal.elapsed() < limit.seconds or not (self._has_result or self._running)
        return has_time and len(self._record.trials) < limit.trials and self._stage.points_left > 0

    def _has_next_stage(self) -> bool:
        return self._stage_index + 1 < len(self._space.plan.stages) and len(self._record.trials) < self._most_trials

    def _fair_deadline(self) -> float:
        """Under a time limit, each point of a grid gets an equal part of what is left."""
        now, limit = self._journal.elapsed(), self._allowance()
        if math.isinf(self._stage.points_left):
            return math.inf
        points = min(self._stage.points_left, limit.trials - len(self._record.trials)) + len(self._running) / 2
        return now + (limit.seconds - now) / max(1.0, points / self.pool.slots)


def all_failed(trials: Iterable[TrialRecord]) -> Unresumable:
    reasons = Counter(trial.end.reason for trial in trials if trial.end)
    lines = [f"  {count} x {reason}" for reason, count in reasons.most_common(5)]
    return Unresumable("\n".join(["no trial gave a model for every task:", *lines]))
