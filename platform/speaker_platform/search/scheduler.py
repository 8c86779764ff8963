"""The one scheduler of fits: trials, cross-validation folds and refits all reach the workers through it."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from speaker_platform.errors import PlatformError
from speaker_platform.record.events import EndState
from speaker_platform.record.fits import Fit
from speaker_platform.record.state import OUT_OF_TIME
from speaker_platform.search.workers.messages import Assignment, Follower, Progress
from speaker_platform.search.workers.pool import Placement, WorkerPool
from speaker_platform.search.workers.runtime import MOST_TRIALS_AT_ONCE

_TICK_SECONDS = 0.05


@dataclass(frozen=True)
class Ending:
    """How a fit ended. `pruned` covers every early stop that is no fault: by its source, the clock or a constraint."""

    state: EndState
    reason: str = ""
    seconds: float = 0.0
    # Of the weights that it stored, if any.
    weights_bytes: int = 0
    # The address of the machine that trained it.
    node: str = ""


class FitSource(ABC):
    """Decides which fits are trained, and hears what becomes of them. It never deals with a worker.

    Each fit that `next_fit` returns gets one `on_end`, unless the scheduler is stopped first.
    """

    @abstractmethod
    def fits_left(self) -> float:
        """The most that it may still hand out, which can be infinite. Workers are started for no more."""

    @abstractmethod
    def has_next(self) -> bool:
        """Whether `next_fit` can be called now."""

    @abstractmethod
    def next_fit(self) -> Fit:
        """Called only when a lane is free, so a source can decide as late as possible."""

    @abstractmethod
    def on_end(self, fit: Fit, ending: Ending) -> None:
        """Its lane is free again, and what it stored is on the disk."""

    def is_exhausted(self) -> bool:
        """Whether it will never have another fit, given that none is running."""
        return not self.has_next()

    def tend(self) -> Collection[Fit]:
        """Called often. Returns the running fits whose time is over: they are stopped, and keep their best epoch."""
        return ()

    def on_progress(self, fit: Fit, progress: Progress) -> str:
        """Returns why the fit should be pruned, or nothing if it should go on."""
        return ""

    def on_lost(self, fit: Fit) -> None:  # noqa: B027 (optional)
        """Its worker was lost, and it will go on from its last checkpoint."""


@dataclass(eq=False)
class RunningFit:
    """A fit that has been placed on a worker."""

    fit: Fit
    placement: Placement
    started: float
    epochs: int = 0
    is_cut: bool = False


class Scheduler:
    """Places a source's fits on free workers, cuts short those that are overdue, and retries those of a lost worker.

    It does not wait for anything itself. A loop calls `tend` and `start_next`, follows each fit that was started, and
    passes the news to `report`, until `is_done`. For trials that loop is Tune's, and for other fits it is `run`.
    """

    def __init__(
        self, pool: WorkerPool, source: FitSource, assignment: Callable[[Fit], Assignment], clock: Callable[[], float]
    ) -> None:
        """`assignment` raises ValueError for a fit whose config is not valid. `clock` is the budget's."""
        self.pool, self._source, self._assignment, self._clock = pool, source, assignment, clock
        self._running: set[RunningFit] = set()
        self._to_retry: deque[Fit] = deque()

    @property
    def is_done(self) -> bool:
        return not self._running and not self._to_retry and self._source.is_exhausted()

    def tend(self) -> None:
        """Call often. Keeps as many workers up as there is work for, and stops the fits whose time is over."""
        unstarted = min(self._source.fits_left(), self.pool.slots)
        self.pool.tend(int(max(1, unstarted + len(self._running) + len(self._to_retry))))
        if overdue := self._source.tend():
            for running in self._running:
                if running.fit in overdue and not running.is_cut:
                    running.is_cut = True
                    self.pool.cut(running.placement)

    def start_next(self) -> RunningFit | None:
        """Places one fit on a free worker, retries first. None if no fit can start now."""
        while (self._to_retry or self._source.has_next()) and (worker := self.pool.free_worker()):
            fit = self._to_retry.popleft() if self._to_retry else self._source.next_fit()
            try:
                assignment = self._assignment(fit)
            except ValueError as error:
                self._source.on_end(fit, Ending("failed", f"invalid config: {error}"))
                continue
            running = RunningFit(fit, self.pool.place(worker, assignment), self._clock())
            self._running.add(running)
            return running
        return None

    def report(self, running: RunningFit, progress: Progress) -> bool:
        """Takes a worker's news of a fit, and returns whether there will be more."""
        if running not in self._running:
            return False
        if progress.curve:
            running.epochs = progress.first + len(progress.curve)
        pruned_because = self._source.on_progress(running.fit, progress)
        if progress.end is None and not pruned_because:
            return True

        self._running.remove(running)
        placement, state = running.placement, _state_of(progress)
        seconds = round(progress.seconds or self._clock() - running.started, 3)
        if progress.end is None:
            self.pool.release(placement, is_wanted=False)
            reason = pruned_because
        elif progress.end == "lost":
            if not self.pool.is_culprit(placement, progress, running.epochs):
                self._source.on_lost(running.fit)
                self._to_retry.append(running.fit)
                return False
            reason = f"twice, {progress.reason}"
        elif progress.end == "fatal":
            raise PlatformError(f"a worker cannot use the search's files: {progress.reason}")
        else:
            self.pool.release(placement)
            reason = OUT_OF_TIME if progress.end == "cut" else progress.reason
        self._source.on_end(
            running.fit, Ending(state, reason, seconds, progress.stored_bytes, placement.worker.address)
        )
        return False

    def run(self, give_up: Callable[[], bool]) -> None:
        """Follows the fits from this process until all have ended, or until `give_up`, which discards the rest."""
        questions: dict[Future[Progress], tuple[RunningFit, Follower]] = {}
        threads = ThreadPoolExecutor(MOST_TRIALS_AT_ONCE)
        try:
            while not self.is_done and not give_up():
                self.tend()
                while running := self.start_next():
                    placement = running.placement
                    follower = Follower(placement.worker.actor, placement.key, self.pool.hang_seconds)
                    questions[threads.submit(follower.next)] = (running, follower)
                if not questions:
                    time.sleep(_TICK_SECONDS)
                for answer in wait(questions, _TICK_SECONDS, FIRST_COMPLETED).done:
                    running, follower = questions.pop(answer)
                    if self.report(running, answer.result()):
                        questions[threads.submit(follower.next)] = (running, follower)
        finally:
            threads.shutdown(wait=False)
        while self._running:
            self.pool.release(self._running.pop().placement)


def _state_of(progress: Progress) -> EndState:
    """Of a fit that will not be trained further."""
    if progress.end == "complete":
        return "complete"
    if progress.end in ("failed", "lost"):
        return "failed"
    return "pruned"
