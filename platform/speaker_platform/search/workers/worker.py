"""The actor that owns one device. One thread trains without pause; the actor's methods only pass messages to it."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import ray

from speaker_platform.files import read_sealed, seal, write_atomically
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.search.workers.messages import Assignment, Progress
from speaker_trainers.training.job import TooLarge

if TYPE_CHECKING:
    from speaker_platform.preparation.shards import FeatureIndex
    from speaker_platform.search.workers.capacity import Capacity
    from speaker_trainers.config import Extraction
    from speaker_trainers.inference.description import ModelDescription
    from speaker_trainers.training.device import Trial

# A report through Tune costs milliseconds, as an epoch may: epochs are sent together, at most this often.
_REPORT_SECONDS = 0.25
_LONGEST_POLL_SECONDS = 2.0
_CHECKPOINT_SECONDS = float(os.environ.get("PLATFORM_CHECKPOINT_SECONDS") or 3)
# A large model is saved less often, so that saving takes at most this share of its time.
_CHECKPOINT_TIME_SHARE = 0.02
_USUAL_SHARE_OF_MEMORY = 0.25


@dataclass
class _Fit:
    assignment: Assignment
    trial: "Trial | None" = None
    pulse: int = 0
    started: float = field(default_factory=time.monotonic)
    next_checkpoint: float = field(default_factory=lambda: time.monotonic() + _CHECKPOINT_SECONDS)
    progress: Progress = field(default_factory=Progress)


class DeviceWorker:
    def __init__(
        self, features: "dict[Extraction, FeatureIndex]", files: HeadFiles, capacity: "Capacity", memory: int | None
    ) -> None:
        # Each step frees and takes large tensors. In huge pages, that costs far fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        # Imported here, so that the driver, which only names this class, never loads torch.
        import torch

        from speaker_trainers.training.device import Device
        from speaker_trainers.training.frames import FrameStore

        kind = capacity.kind
        usual = math.inf if kind.device == "cuda" else psutil.virtual_memory().total * _USUAL_SHARE_OF_MEMORY
        torch.set_num_threads(max(1, kind.cores))
        # A GPU that this build of torch cannot drive then fails the worker's start, not each trial.
        torch.ones(1, device=kind.device).sum().item()
        self._files = files
        store = FrameStore(
            lambda each: features[each].open(files), torch.device(kind.device), (memory or usual) / capacity.sharing
        )
        self._device = Device(store, lanes=kind.lanes)
        self._fits: dict[int, _Fit] = {}
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._forgotten: set[int] = set()
        self._broken = ""
        threading.Thread(target=self._drive, daemon=True).start()

    def node(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()

    def start(self, key: int, assignment: Assignment) -> None:
        self._fits[key] = _Fit(assignment)
        self._commands.put(lambda: self._guarded(key, self._begin))

    def cut(self, key: int) -> None:
        self._commands.put(lambda: self._guarded(key, lambda key, fit: self._end(key, fit, "cut")))

    def forget(self, key: int, is_wanted: bool) -> None:
        def remove() -> None:
            self._device.remove(key)
            if fit := self._fits.pop(key, None):
                self._files.call(Path.unlink, fit.assignment.files.checkpoint, True)
                if not is_wanted:
                    # It may have finished while it was being pruned.
                    self._files.call(Path.unlink, fit.assignment.files.weights, True)

        self._commands.put(remove)
        with self._changed:
            self._forgotten.add(key)
            self._changed.notify_all()

    def poll(self, key: int, seen: int) -> Progress:
        """Waits a little for the end, then for any epoch after the first `seen`."""

        def progress() -> Progress:
            if key in self._forgotten:
                return Progress(end="cut")
            current = fit.progress if (fit := self._fits.get(key)) else Progress()
            return Progress(end="lost", reason=self._broken) if self._broken and not current.end else current

        with self._changed:
            self._changed.wait_for(lambda: progress().end, _REPORT_SECONDS)
            self._changed.wait_for(lambda: progress().end or len(progress().curve) > seen, _LONGEST_POLL_SECONDS)
        latest, pulse = progress(), fit.pulse if (fit := self._fits.get(key)) else 0
        return replace(latest, first=seen, curve=latest.curve[seen:], pulse=pulse)

    def predict(
        self, description: "ModelDescription", weights: Path, rows: np.ndarray, speakers: np.ndarray
    ) -> dict[str, np.ndarray]:
        from speaker_trainers.inference.model import TrainedModel

        result: Future[dict[str, np.ndarray]] = Future()

        def compute() -> None:
            try:
                model = TrainedModel(description, self._files.call(read_sealed, weights) or b"")
                result.set_result(model.outputs_rows(self._device.store, rows, speakers))
            except Exception as error:
                result.set_exception(error)

        self._commands.put(compute)
        while not wait([result], _REPORT_SECONDS).done:
            if self._broken:
                raise RuntimeError(self._broken)
        return result.result()

    def _drive(self) -> None:
        try:
            while True:
                while not (self._commands.empty() and self._device.is_busy):
                    self._commands.get()()
                for fit in list(self._fits.values()):
                    training = fit.trial and fit.trial.training
                    fit.pulse += not training or training.lane.is_idle()
                for key, _ in self._device.advance():
                    self._guarded(key, self._record)
        except Exception as error:
            logging.exception("The device can go no further")
            with self._changed:
                self._broken = _describe(error)
                self._changed.notify_all()

    def _guarded(self, key: int, action: Callable[[int, _Fit], None]) -> None:
        if (fit := self._fits.get(key)) and not fit.progress.end:
            try:
                action(key, fit)
            except OSError as error:
                self._publish(fit, end="fatal", reason=str(error))

    def _begin(self, key: int, fit: _Fit) -> None:
        from speaker_trainers.training.device import Trial

        assignment, job = fit.assignment, fit.assignment.job
        if assignment.initial_weights:
            if (weights := self._files.call(read_sealed, assignment.initial_weights)) is None:
                raise OSError(f"{assignment.initial_weights} is missing or damaged")
            job = replace(job, initial_weights=weights)
        # A damaged checkpoint reads as none, and the trial starts over.
        checkpoint = self._files.call(read_sealed, assignment.files.checkpoint)
        fit.trial = Trial(job, ray.get(assignment.fold), checkpoint, assignment.alone)
        self._device.add(key, fit.trial)

    def _record(self, key: int, fit: _Fit) -> None:
        assert fit.trial and fit.trial.training
        training, error = fit.trial.training, fit.trial.error
        if isinstance(error, OSError):
            raise error
        if isinstance(error, TooLarge):
            self._publish(fit, end="oversize", reason="larger than --max-model-size")
        elif error:
            self._publish(fit, curve=list(training.curve), end="failed", reason=_describe(error))
        elif fit.trial.finished:
            self._end(key, fit, "complete")
        else:
            if (now := time.monotonic()) > fit.next_checkpoint:
                # Also where the device takes the trial up again if it runs out of memory beside others.
                fit.trial.checkpoint = training.checkpoint()
                self._store(fit.assignment.files.checkpoint, fit.trial.checkpoint)
                spent = time.monotonic() - now
                fit.next_checkpoint = now + max(_CHECKPOINT_SECONDS, spent / _CHECKPOINT_TIME_SHARE)
            self._publish(fit, curve=list(training.curve))

    def _end(self, key: int, fit: _Fit, end: str) -> None:
        training = fit.trial and fit.trial.training
        if training and training.curve:
            training.lane.wait()
            self._store(fit.assignment.files.weights, weights := training.best_weights())
            self._publish(fit, curve=list(training.curve), end=end, stored_bytes=len(weights))
        else:
            self._publish(fit, end=end)
        if end == "cut":
            self._device.remove(key)

    def _store(self, path: Path, content: bytes) -> None:
        self._files.call(write_atomically, path, seal(content))

    def _publish(self, fit: _Fit, **changes: Any) -> None:
        with self._changed:
            fit.progress = replace(fit.progress, seconds=time.monotonic() - fit.started, **changes)
            self._changed.notify_all()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:1000]
