"""The workers of one search: keeping the right number alive, placing fits on them, and deciding who broke one."""

import itertools
import os
import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import ray

from speaker_platform.errors import PlatformError
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import FeatureIndex
from speaker_platform.record.folder import FitFiles
from speaker_platform.record.journal import Journal
from speaker_platform.search.workers.capacity import MOST_TRIALS_AT_ONCE, WorkerKind, capacity
from speaker_platform.search.workers.messages import Assignment, Progress
from speaker_platform.search.workers.runtime import Hardware
from speaker_platform.search.workers.worker import DeviceWorker
from speaker_trainers.config import Extraction

_RESIZE_SECONDS = 2.0
_MOST_FAILED_STARTS = 4
# Longer than a worker takes to start: beyond it, the search is waiting for machines, and its clock stands still.
_START_SECONDS = 45.0


@dataclass(eq=False)
class Worker:
    name: str
    actor: Any
    kind: WorkerKind
    starting: Any
    node_id: str = ""
    address: str = ""
    fits: dict[int, Assignment] = field(default_factory=dict)


@dataclass(frozen=True)
class Placement:
    key: int
    worker: Worker
    assignment: Assignment
    # The worker's answer to being given it.
    receipt: Any


class WorkerPool:
    def __init__(
        self, features: dict[Extraction, FeatureIndex], files: HeadFiles, hardware: Hardware, journal: Journal
    ) -> None:
        self._features, self._files, self._hardware, self._journal = ray.put(features), files, hardware, journal
        self.hang_seconds = float(os.environ.get("PLATFORM_HANG_SECONDS") or 600)
        self._workers: list[Worker] = []
        self._keys = itertools.count()
        # Fits that were on a worker when it broke, with the number of epochs they had reached.
        self._suspects: dict[FitFiles, int] = {}
        self._failed_starts = 0
        self._resized = 0.0
        self._last_ready = self._last_tended = time.monotonic()
        self._capacity = capacity(hardware)

    @property
    def slots(self) -> int:
        return min(self._capacity.workers * self._capacity.kind.lanes, MOST_TRIALS_AT_ONCE)

    @property
    def ready(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.starting is None]

    def describe(self) -> str:
        count, kind = self._capacity.workers, self._capacity.kind
        unit, count = ("GPU", count) if kind.device == "cuda" else ("CPU core", count * kind.cores)
        return f"{count} {unit}{'s' * (count != 1)}"

    def tend(self, demand: int | None = None) -> None:
        """Call often. `demand` is the most fits that could still run at once."""
        now = time.monotonic()
        if now - self._resized > _RESIZE_SECONDS:
            self._resized, self._capacity = now, capacity(self._hardware)
            self._resize(min(self._capacity.workers, demand or self._capacity.workers))
        for worker in list(self._workers):
            if worker.starting is not None and ray.wait([worker.starting], timeout=0)[0]:
                self._welcome(worker)
        if self.ready:
            self._last_ready = now
        elif now - self._last_ready > _START_SECONDS:
            self._journal.note("Waiting for a free device. This time does not count against the budget.")
            self._journal.forgive(min(now - self._last_tended, _RESIZE_SECONDS))
        self._last_tended = now

    def free_worker(self) -> Worker | None:
        if sum(len(worker.fits) for worker in self._workers) >= self.slots:
            return None
        wanted = [worker for worker in self.ready if worker.kind == self._capacity.kind][: self._capacity.workers]
        free = (worker for worker in wanted if len(worker.fits) < worker.kind.lanes)
        return min(free, key=lambda worker: len(worker.fits), default=None)

    def place(self, worker: Worker, assignment: Assignment) -> Placement:
        key, assignment = next(self._keys), replace(assignment, alone=assignment.files in self._suspects)
        worker.fits[key] = assignment
        return Placement(key, worker, assignment, worker.actor.start.remote(key, assignment))

    def cut(self, placement: Placement) -> None:
        placement.worker.actor.cut.remote(placement.key)

    def release(self, placement: Placement, *, is_wanted: bool = True) -> None:
        """Frees its slot, and stops it if it is still training."""
        del placement.worker.fits[placement.key]
        placement.worker.actor.forget.remote(placement.key, is_wanted)

    def settle(self, placement: Placement, progress: Progress, epochs: int) -> Progress:
        """For a fit that ended. It stays `lost`, to be placed again, unless it broke a worker twice at one point."""
        if progress.end == "fatal":
            raise PlatformError(f"a worker cannot use the search's files: {progress.reason}")
        if progress.end != "lost":
            self.release(placement)
            return progress
        worker, files = placement.worker, placement.assignment.files
        try:
            ray.get(placement.receipt, timeout=0.1)
        except ray.exceptions.RayError:
            # The worker was gone before it got this fit.
            return progress
        finally:
            self.dismiss(worker)
        if not any(node["NodeID"] == worker.node_id and node["Alive"] for node in ray.nodes()):
            return progress
        if self._suspects.get(files, -1) >= epochs:
            return replace(progress, end="failed", reason=f"twice, {progress.reason}")
        self._suspects[files] = epochs
        return progress

    def dismiss(self, worker: Worker) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker.actor)
            self._resized = 0.0

    def close(self) -> None:
        for worker in list(self._workers):
            self.dismiss(worker)

    def _resize(self, wanted: int) -> None:
        kind = self._capacity.kind
        same_kind = sorted(
            (each for each in self._workers if each.kind == kind), key=lambda each: each.starting is not None
        )
        for worker in list(self._workers):
            if not worker.fits and worker not in same_kind[: self._capacity.workers]:
                self.dismiss(worker)
        for _ in range(wanted - len(same_kind)):
            name = f"worker-{uuid.uuid4().hex}"
            options = ray.remote(DeviceWorker).options(
                name=name, num_cpus=kind.cores, num_gpus=int(kind.device == "cuda"), max_concurrency=2 * kind.lanes + 4
            )
            actor = options.remote(self._features, self._files, self._capacity, self._hardware.memory)
            self._workers.append(Worker(name, actor, kind, actor.node.remote()))

    def _welcome(self, worker: Worker) -> None:
        try:
            worker.node_id, worker.address = ray.get(worker.starting)
            worker.starting, self._failed_starts = None, 0
        except ray.exceptions.RayError as error:
            self.dismiss(worker)
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS * self._capacity.workers:
                advice = " To train on CPUs, pass --gpus 0." if worker.kind.device == "cuda" else ""
                raise PlatformError(f"workers cannot start: {str(error).strip().splitlines()[-1]}.{advice}") from error
