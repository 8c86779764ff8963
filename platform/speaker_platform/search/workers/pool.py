"""The workers of one search: keeping the right number alive, placing fits on them, and deciding who broke one."""

import itertools
import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import ray

from speaker_platform.corpora.text import counted
from speaker_platform.errors import PlatformError
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record.folder import FitFiles
from speaker_platform.record.journal import Journal
from speaker_platform.search.workers.devices import Devices
from speaker_platform.search.workers.messages import Assignment, FeaturesKey, Progress, Scoring
from speaker_platform.search.workers.runtime import MOST_TRIALS_AT_ONCE, WorkerKind
from speaker_platform.search.workers.worker import DeviceWorker
from speaker_trainers.devices.verdict import LANES_PER_GPU
from speaker_trainers.errors import last_line

_RESIZE_SECONDS = 2.0
_TICK_SECONDS = 0.05
_MOST_FAILED_STARTS = 4
_PREDICTION_ATTEMPTS = 3
_ROWS_PER_HANG_LIMIT = 1000


@dataclass(eq=False)
class Worker:
    """The driver's view of one DeviceWorker."""

    name: str
    actor: Any
    kind: WorkerKind
    # Its introduction, until that has arrived.
    starting: Any
    lanes: int = 1
    node_id: str = ""
    address: str = ""
    # In the order in which they were placed.
    fits: dict[int, Assignment] = field(default_factory=dict)
    # For each fit that has been sent to it, its answer. The others wait here, so none can be blamed for its faults.
    receipts: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Placement:
    """One fit's slot on a worker."""

    key: int
    worker: Worker
    assignment: Assignment


class WorkerPool:
    """One command's workers, which train and score on any corpus. They start on demand, and are replaced if they break.

    The fits that were running on a worker when it broke become suspects, and run again one at a time. Only a suspect
    that breaks a worker alone, without having got any further, fails.
    """

    def __init__(self, files: HeadFiles, devices: Devices, journal: Journal) -> None:
        self._files, self._devices, self._journal = files, devices, journal
        self.hang_seconds = float(os.environ.get("PLATFORM_HANG_SECONDS") or 600)
        self._workers: list[Worker] = []
        self._keys = itertools.count()
        # With the number of epochs that each had reached.
        self._suspects: dict[FitFiles, int] = {}
        # From each released fit of a GPU, to come: why it ran without a graph, if it did.
        self._capture_failures: list[Any] = []
        self._failed_starts = 0
        self._resized = 0.0
        self._capacity = devices.capacity()

    @property
    def slots(self) -> int:
        lanes = self._devices.lanes_per_gpu if self._capacity.kind.device == "cuda" else 1
        ready = self._wanted_workers()
        total = sum(worker.lanes for worker in ready) + (self._capacity.workers - len(ready)) * lanes
        return min(total, MOST_TRIALS_AT_ONCE)

    @property
    def ready(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.starting is None]

    def describe(self) -> str:
        count, kind = self._capacity.workers, self._capacity.kind
        return counted(count, "GPU") if kind.device == "cuda" else counted(count * kind.cores, "CPU core")

    def tend(self, demand: int | None = None) -> None:
        """Call often. `demand` is the most fits that could still run at once."""
        now = time.monotonic()
        if now - self._resized > _RESIZE_SECONDS:
            self._resized, self._capacity = now, self._devices.capacity()
            self._resize(min(self._capacity.workers, demand or self._capacity.workers))
            self._note_capture_failures(patience=0)
        for worker in list(self._workers):
            if worker.starting is not None and ray.wait([worker.starting], timeout=0)[0]:
                self._welcome(worker)
        if self.ready:
            self._devices.satisfied()
        else:
            self._devices.waiting("GPU" if self._capacity.kind.device == "cuda" else "CPU")

    def free_worker(self) -> Worker | None:
        if sum(len(worker.fits) for worker in self._workers) >= self.slots:
            return None
        free = (worker for worker in self._wanted_workers() if len(worker.fits) < worker.lanes)
        return min(free, key=lambda worker: len(worker.fits), default=None)

    def place(self, worker: Worker, assignment: Assignment) -> Placement:
        key = next(self._keys)
        worker.fits[key] = assignment
        self._send_waiting_fits(worker)
        return Placement(key, worker, assignment)

    def cut(self, placement: Placement) -> None:
        """Stops a fit, keeping its best epoch. It then reports its end as usual."""
        worker, key = placement.worker, placement.key
        if key in worker.receipts:
            worker.actor.cut.remote(key)
        else:
            worker.receipts[key] = worker.actor.forget.remote(key, True)

    def release(self, placement: Placement, *, is_wanted: bool = True) -> None:
        """Frees its slot, and stops it if it is still training."""
        worker = placement.worker
        del worker.fits[placement.key]
        worker.receipts.pop(placement.key, None)
        answer = worker.actor.forget.remote(placement.key, is_wanted)
        if worker.kind.device == "cuda":
            self._capture_failures.append(answer)
        self._send_waiting_fits(worker)

    def is_culprit(self, placement: Placement, loss: Progress, epochs: int) -> bool:
        """Dismisses the worker that a fit was lost on, and returns whether that fit broke it and so has failed."""
        worker, files = placement.worker, placement.assignment.files
        was_running = _was_started(worker.receipts.get(placement.key))
        self.dismiss(worker)
        if loss.blames_graphs:
            self._devices.graphs_off_because = f"a capture failed, with {loss.reason}"
            return False
        if not was_running or not any(node["NodeID"] == worker.node_id and node["Alive"] for node in ray.nodes()):
            return False
        if files in self._suspects and epochs <= self._suspects[files]:
            return True
        self._suspects[files] = epochs
        return False

    def predict(self, requests: Sequence[tuple[Scoring, Path, FeaturesKey]]) -> list[dict[str, np.ndarray]]:
        """Each request holds the arguments of `DeviceWorker.predict`."""
        rows = sum(len(scoring.rows) for scoring, _, _ in requests)
        return self._ask("predict", requests, self.hang_seconds * (1 + rows / _ROWS_PER_HANG_LIMIT))

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(files, *arguments)` in a worker, where torch is already loaded."""
        return self._ask("run", [(function, *arguments)], self.hang_seconds)[0]

    def begin(self, function: Callable[..., Any], *arguments: Any) -> None:
        """As `run` and on the worker that it would use, but without waiting. Nothing comes of an error."""
        for worker in self.ready[:1]:
            worker.actor.run.remote(function, *arguments)

    def make_way(self, *, on_gpus: bool) -> None:
        """Stops the idle workers that hold what preparation needs: cores, and GPUs only if it runs on those."""
        for worker in list(self._workers):
            if on_gpus or worker.kind.device != "cuda":
                self.dismiss(worker)

    def dismiss(self, worker: Worker) -> None:
        if worker in self._workers:
            self._workers.remove(worker)
            ray.kill(worker.actor)
            self._resized = 0.0

    def close(self) -> None:
        self._note_capture_failures(patience=1)
        for worker in list(self._workers):
            self.dismiss(worker)

    def _ask(self, method: str, requests: Sequence[tuple[Any, ...]], seconds: float) -> list[Any]:
        """Deals the requests out. If a worker is lost, they are all asked again, of new workers."""
        for _ in range(_PREDICTION_ATTEMPTS):
            while not self.ready:
                self.tend(len(requests))
                time.sleep(_TICK_SECONDS)
            methods = itertools.cycle(getattr(worker.actor, method) for worker in self.ready)
            try:
                return ray.get([next(methods).remote(*request) for request in requests], timeout=seconds)
            except ray.exceptions.RayError as error:
                cause = last_line(error)
                self.close()
        raise PlatformError(f"the model cannot be scored: {cause}")

    def _wanted_workers(self) -> list[Worker]:
        return [worker for worker in self.ready if worker.kind == self._capacity.kind][: self._capacity.workers]

    def _send_waiting_fits(self, worker: Worker) -> None:
        """In order, but a suspect only when the worker has nothing else, and nothing beside a suspect."""
        if worker not in self._workers:
            return
        for key, assignment in worker.fits.items():
            if key in worker.receipts:
                continue
            together = [worker.fits[sent] for sent in worker.receipts] + [assignment]
            if len(together) > 1 and any(each.files in self._suspects for each in together):
                return
            worker.receipts[key] = worker.actor.start.remote(key, assignment)

    def _note_capture_failures(self, patience: float) -> None:
        answers = self._capture_failures
        if answers:
            arrived, self._capture_failures = ray.wait(answers, num_returns=len(answers), timeout=patience)
            for answer in arrived:
                with suppress(ray.exceptions.RayError, OSError):
                    if cause := ray.get(answer):
                        self._journal.note(f"A trial ran without a CUDA graph, because its capture failed: {cause}")

    def _resize(self, wanted: int) -> None:
        kind, devices = self._capacity.kind, self._devices
        same_kind = sorted(
            (each for each in self._workers if each.kind == kind), key=lambda each: each.starting is not None
        )
        for worker in list(self._workers):
            if not worker.fits and worker not in same_kind[: self._capacity.workers]:
                self.dismiss(worker)
        for _ in range(wanted - len(same_kind)):
            name, is_gpu = f"worker-{uuid.uuid4().hex}", kind.device == "cuda"
            # Each lane's follower keeps a thread waiting.
            threads = 2 * (LANES_PER_GPU if is_gpu else 1) + 4
            options = ray.remote(DeviceWorker).options(
                name=name, num_cpus=kind.cores, num_gpus=int(is_gpu), max_concurrency=threads
            )
            actor = options.remote(self._files, self._capacity, devices.hardware.memory, devices.graphs_off_because)
            self._workers.append(Worker(name, actor, kind, actor.introduce.remote()))

    def _welcome(self, worker: Worker) -> None:
        try:
            worker.node_id, worker.address, verdict = ray.get(worker.starting)
        except ray.exceptions.RayError as error:
            self.dismiss(worker)
            self._failed_starts += 1
            if not self.ready and self._failed_starts >= _MOST_FAILED_STARTS * self._capacity.workers:
                advice = " To train on CPUs, pass --gpus 0." if worker.kind.device == "cuda" else ""
                raise PlatformError(f"workers cannot start: {last_line(error)}.{advice}") from error
            return
        worker.starting, self._failed_starts = None, 0
        if verdict is None:
            return
        worker.lanes = verdict.lanes
        if not self._devices.accept(verdict, worker.actor):
            self._workers.remove(worker)
            self._resized = 0.0


def _was_started(receipt: Any) -> bool:
    """Whether a fit reached its worker while that was still whole."""
    try:
        return receipt is not None and ray.get(receipt, timeout=0.1) is True
    except ray.exceptions.RayError:
        return False
