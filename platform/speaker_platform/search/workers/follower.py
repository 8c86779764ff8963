"""Watches one fit on its worker, from another process, and tells when that worker is dead or stuck."""

import time
from typing import Any

import ray

from speaker_platform.search.workers.messages import Progress

_ANSWER_SECONDS = 5.0


class Follower:
    """Asks a worker for one fit's new epochs. A worker that dies or makes no step in time shows as a `lost` fit."""

    def __init__(self, worker: Any, key: int, hang_seconds: float) -> None:
        self._worker, self._key, self._hang_seconds = worker, key, hang_seconds
        self._seen = 0
        self._pulse, self._pulse_time = -1, time.monotonic()
        self._question: Any = None

    def next(self) -> Progress:
        """Returns within seconds, with or without news."""
        self._question = self._question or self._worker.poll.remote(self._key, self._seen)
        try:
            progress = ray.get(self._question, timeout=_ANSWER_SECONDS)
            self._question = None
        except ray.exceptions.GetTimeoutError:
            progress = Progress(pulse=self._pulse)
        except ray.exceptions.OutOfMemoryError:
            return Progress(end="lost", reason="the machine ran out of memory")
        except ray.exceptions.RayError:
            return Progress(end="lost", reason="its worker process died, as happens when memory runs out")
        self._seen += len(progress.curve)
        if progress.pulse != self._pulse or progress.end:
            self._pulse, self._pulse_time = progress.pulse, time.monotonic()
        elif time.monotonic() - self._pulse_time > self._hang_seconds:
            return Progress(end="lost", reason=f"it hung: no step for {self._hang_seconds:g} s")
        return progress
