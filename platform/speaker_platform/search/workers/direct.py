"""Work for the pool that needs no sampler or pruner: repeats of known configs, and predictions."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import ray

from speaker_platform.errors import PlatformError, last_line
from speaker_platform.search.workers.capacity import MOST_TRIALS_AT_ONCE
from speaker_platform.search.workers.follower import Follower
from speaker_platform.search.workers.messages import Assignment, Progress
from speaker_platform.search.workers.pool import Placement, WorkerPool

_TICK_SECONDS = 0.05
_PREDICTION_ATTEMPTS = 3
_ROWS_PER_HANG_LIMIT = 1000


def train_all(
    pool: WorkerPool,
    assignments: Sequence[Assignment],
    *,
    on_end: Callable[[int, Progress], None],
    give_up: Callable[[], bool],
) -> dict[int, str]:
    """Trains in order until done or `give_up`. Returns why, by position, each one that did not complete."""
    waiting = deque(range(len(assignments)))
    failures: dict[int, str] = {}
    running: dict[Future[Progress], tuple[int, Placement, Follower, int]] = {}
    threads = ThreadPoolExecutor(MOST_TRIALS_AT_ONCE)
    try:
        while (waiting or running) and not give_up():
            pool.tend(len(waiting) + len(running))
            while waiting and (worker := pool.free_worker()):
                position = waiting.popleft()
                placement = pool.place(worker, assignments[position])
                follower = Follower(worker.actor, placement.key, pool.hang_seconds)
                running[threads.submit(follower.next)] = (position, placement, follower, 0)
            if not running:
                time.sleep(_TICK_SECONDS)
            for answer in wait(running, _TICK_SECONDS, FIRST_COMPLETED).done:
                (position, placement, follower, epochs), progress = running.pop(answer), answer.result()
                if progress.end is None:
                    running[threads.submit(follower.next)] = (
                        position,
                        placement,
                        follower,
                        epochs + len(progress.curve),
                    )
                elif (progress := pool.settle(placement, progress, epochs)).end == "lost":
                    waiting.appendleft(position)
                else:
                    failures |= {} if progress.end == "complete" else {position: progress.reason}
                    on_end(position, progress)
    finally:
        threads.shutdown(wait=False)
    for position, placement, _, _ in running.values():
        pool.release(placement)
        waiting.append(position)
    return failures | dict.fromkeys(waiting, "out of time")


def predict_all(pool: WorkerPool, requests: Sequence[tuple[Any, ...]]) -> list[dict[str, np.ndarray]]:
    """Each request holds the arguments of `DeviceWorker.predict`."""
    rows = sum(len(scoring.rows) for scoring, _, _ in requests)
    return _ask_workers(pool, "predict", requests, pool.hang_seconds * (1 + rows / _ROWS_PER_HANG_LIMIT))


def run_on_worker(pool: WorkerPool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(files, *arguments)` in a worker, where torch is already loaded."""
    return _ask_workers(pool, "run", [(function, *arguments)], pool.hang_seconds)[0]


def _ask_workers(pool: WorkerPool, method: str, requests: Sequence[tuple[Any, ...]], seconds: float) -> list[Any]:
    """Deals the requests out. If a worker is lost, they are all asked again, of new workers."""
    for _ in range(_PREDICTION_ATTEMPTS):
        while not pool.ready:
            pool.tend(len(requests))
            time.sleep(_TICK_SECONDS)
        methods = itertools.cycle(getattr(worker.actor, method) for worker in pool.ready)
        try:
            return ray.get([next(methods).remote(*request) for request in requests], timeout=seconds)
        except ray.exceptions.RayError as error:
            cause = last_line(error)
            pool.close()
    raise PlatformError(f"the model cannot be scored: {cause}")
