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
from weakref import WeakValueDictionary

import numpy as np
import ray
import safetensors.numpy

from speaker_platform.files import read_sealed, seal, write_atomically
from speaker_platform.gpus import own_gpu_verdict
from speaker_platform.machine import usable_memory
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.search.workers.messages import Assignment, FeaturesKey, Progress, Scoring
from speaker_trainers.devices.verdict import Level, Verdict
from speaker_trainers.errors import Diverged, first_line
from speaker_trainers.tasks.constraints import Infeasible
from speaker_trainers.training.job import Failure

if TYPE_CHECKING:
    from speaker_platform.search.workers.runtime import Capacity
    from speaker_trainers.training.device import Device, DeviceFit
    from speaker_trainers.training.frames import FrameStore
    from speaker_trainers.training.loop import Training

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
    on_device: "DeviceFit | None" = None
    started: float = field(default_factory=time.monotonic)
    next_checkpoint: float = field(default_factory=lambda: time.monotonic() + _CHECKPOINT_SECONDS)
    progress: Progress = field(default_factory=Progress)


class DeviceWorker:
    """Trains fits and predicts, on one GPU or a few cores. On a GPU that fails the self-check it stays idle."""

    def __init__(
        self,
        files: HeadFiles,
        capacity: "Capacity",
        memory: int | None,
        graphs_off_because: str,
    ) -> None:
        self._files, self._verdict = files, None
        files.use_user_files()
        self._fits: dict[int, _Fit] = {}
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._forgotten: set[int] = set()
        self._broken: Progress | None = None
        # Never let go. If one thread drops the last reference to an object while another receives it anew, Ray forgets
        # where the object is, and `ray.get` waits for ever.
        self._references: set[Any] = set()
        # Each step frees and takes large tensors. In huge pages, that costs far fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        if capacity.kind.device == "cuda":
            # Otherwise the lanes' streams share eight queues to the GPU, and hold each other up.
            os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
            self._verdict = own_gpu_verdict()
            if graphs_off_because:
                self._verdict = self._verdict.without_graphs(graphs_off_because)
        if self._verdict is None or self._verdict.level != Level.CPU:
            self._device = _open_device(capacity, self._verdict)
            usual = math.inf if self._verdict else usable_memory() * _USUAL_SHARE_OF_MEMORY
            self._stores = _Stores(files, self._device, (memory or usual) / capacity.sharing)
            threading.Thread(target=self._drive, daemon=True).start()

    def introduce(self) -> tuple[str, str, Verdict | None]:
        """Its node's ID and address, and the verdict on its GPU if it has one."""
        return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), self._verdict

    def start(self, key: int, assignment: Assignment) -> bool:
        """False if the device was already broken."""
        if self._broken:
            return False
        self._references |= {assignment.fold, assignment.features.reference}
        self._fits[key] = _Fit(assignment)
        self._commands.put(lambda: self._guarded(key, self._begin))
        return True

    def cut(self, key: int) -> None:
        self._commands.put(lambda: self._guarded(key, lambda key, fit: self._end(key, fit, "cut")))

    def forget(self, key: int, is_wanted: bool) -> str:
        """Stops a fit. Returns why it ran without a graph, if it should have had one."""

        def remove() -> None:
            self._device.remove(key)
            if fit := self._fits.pop(key, None):
                self._files.call(Path.unlink, fit.assignment.files.checkpoint, True)
                if not is_wanted:
                    # It may have finished while it was being pruned.
                    self._files.call(Path.unlink, fit.assignment.files.weights, True)
                    self._files.call(Path.unlink, fit.assignment.files.outputs, True)

        fit = self._fits.get(key)
        self._commands.put(remove)
        with self._changed:
            self._forgotten.add(key)
            self._changed.notify_all()
        return fit.on_device.capture_failure if fit and fit.on_device else ""

    def poll(self, key: int, seen: int) -> Progress:
        """Waits a little for the end, then for any epoch after the first `seen`. The fit need not have arrived yet."""

        def progress() -> Progress:
            if key in self._forgotten:
                return Progress(end="cut")
            current = fit.progress if (fit := self._fits.get(key)) else Progress()
            return self._broken if self._broken and not current.end else current

        with self._changed:
            self._changed.wait_for(lambda: progress().end, _REPORT_SECONDS)
            self._changed.wait_for(lambda: progress().end or len(progress().curve) > seen, _LONGEST_POLL_SECONDS)
        latest, fit = progress(), self._fits.get(key)
        # A fit that waits for a lane is not stuck as long as others get on.
        pulse = -self._device.turns_taken
        if fit and fit.on_device and fit.on_device.training:
            pulse = fit.on_device.turns_taken
        return replace(latest, first=seen, curve=latest.curve[seen:], pulse=pulse)

    def predict(self, scoring: Scoring, weights: Path, features: FeaturesKey) -> dict[str, np.ndarray]:
        self._references.add(features.reference)
        return self._on_device_thread(
            lambda: self._outputs(scoring, self._files.call(read_sealed, weights) or b"", features)
        )

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._on_device_thread(lambda: function(self._files, *arguments))

    def _on_device_thread(self, function: Callable[[], Any]) -> Any:
        result: Future[Any] = Future()

        def compute() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        self._commands.put(compute)
        while not wait([result], _REPORT_SECONDS).done:
            if self._broken:
                raise RuntimeError(self._broken.reason)
        return result.result()

    def _drive(self) -> None:
        from speaker_trainers.training.lanes import BrokenCapture

        try:
            while True:
                while not (self._commands.empty() and self._device.is_busy):
                    self._commands.get()()
                for key, _ in self._device.advance():
                    self._guarded(key, self._record)
        except Exception as error:
            logging.exception("The device can go no further")
            with self._changed:
                reason = first_line(str(Failure.of(error)))
                self._broken = Progress(end="lost", reason=reason, blames_graphs=isinstance(error, BrokenCapture))
                self._changed.notify_all()

    def _guarded(self, key: int, action: Callable[[int, _Fit], None]) -> None:
        if (fit := self._fits.get(key)) and not fit.progress.end:
            try:
                action(key, fit)
            except OSError as error:
                self._publish(fit, end="fatal", reason=str(error))

    def _begin(self, key: int, fit: _Fit) -> None:
        from speaker_trainers.training.device import DeviceFit

        assignment, job = fit.assignment, fit.assignment.job
        if assignment.initial_weights:
            if (weights := self._files.call(read_sealed, assignment.initial_weights)) is None:
                raise OSError(f"{assignment.initial_weights} is missing or damaged")
            job = replace(job, initial_weights=weights)
        if assignment.timing:
            try:
                latency = assignment.timing.measure()
            # As in training, a network that cannot run ends its own fit and no other.
            except Exception as error:
                self._publish(fit, end="failed", reason=str(Failure.of(error)))
                return
            job = replace(job, measurements=replace(job.measurements, timing=latency))
            # Timing an encoder takes seconds, which must not count as what this fit costs to train again.
            fit.started = time.monotonic()
            self._publish(fit, latency=latency)
        # A damaged checkpoint reads as none, and the fit starts over.
        checkpoint = self._files.call(read_sealed, assignment.files.checkpoint)
        fit.on_device = DeviceFit(job, ray.get(assignment.fold), self._stores.open(assignment.features), checkpoint)
        self._device.add(key, fit.on_device)

    def _record(self, key: int, fit: _Fit) -> None:
        assert fit.on_device and fit.on_device.training
        training, error = fit.on_device.training, fit.on_device.error
        if error and issubclass(error.kind, OSError):
            self._publish(fit, end="fatal", reason=error.message)
        elif error and error.kind is Infeasible:
            self._publish(fit, end="infeasible", reason=error.message)
        elif error:
            self._publish(fit, curve=list(training.curve), end="failed", reason=str(error))
        elif fit.on_device.finished:
            self._end(key, fit, "complete")
        else:
            if (now := time.monotonic()) > fit.next_checkpoint:
                # Also where the device takes the fit up again if it runs out of memory beside others.
                fit.on_device.checkpoint = training.checkpoint()
                self._store(fit.assignment.files.checkpoint, fit.on_device.checkpoint)
                spent = time.monotonic() - now
                fit.next_checkpoint = now + max(_CHECKPOINT_SECONDS, spent / _CHECKPOINT_TIME_SHARE)
            self._publish(fit, curve=list(training.curve))

    def _end(self, key: int, fit: _Fit, end: str) -> None:
        training = fit.on_device and fit.on_device.training
        if training and training.curve:
            training.lane.wait()
            try:
                stored_bytes = self._store_result(fit.assignment, training)
            except Diverged as error:
                self._publish(fit, curve=list(training.curve), end="failed", reason=str(Failure.of(error)))
            else:
                self._publish(fit, curve=list(training.curve), end=end, stored_bytes=stored_bytes)
        else:
            self._publish(fit, end=end)
        if end == "cut":
            self._device.remove(key)

    def _store_result(self, assignment: Assignment, training: "Training") -> int:
        """Stores the weights, or the outputs that are wanted instead. Returns the size of weights that could win."""
        from speaker_trainers.training.cross_validation import CrossValidation

        weights = training.best_weights()
        if isinstance(training, CrossValidation):
            self._store(assignment.files.outputs, safetensors.numpy.save(training.held_out_outputs()))
        elif assignment.scoring is None:
            self._store(assignment.files.weights, weights)
        else:
            outputs = self._outputs(assignment.scoring, weights, assignment.features)
            contiguous = {task: np.ascontiguousarray(values) for task, values in outputs.items()}
            self._store(assignment.files.outputs, safetensors.numpy.save(contiguous))
            return 0
        return len(weights)

    def _outputs(self, scoring: Scoring, weights: bytes, features: FeaturesKey) -> dict[str, np.ndarray]:
        from speaker_trainers.inference.trained import TrainedModel

        model = TrainedModel(scoring.description, weights)
        return model.outputs_rows(self._stores.open(features), scoring.rows)

    def _store(self, path: Path, content: bytes) -> None:
        self._files.call(write_atomically, path, seal(content))

    def _publish(self, fit: _Fit, **changes: Any) -> None:
        with self._changed:
            fit.progress = replace(fit.progress, seconds=time.monotonic() - fit.started, **changes)
            self._changed.notify_all()


class _Stores:
    """The feature tables that a worker has open, by their keys."""

    def __init__(self, files: HeadFiles, device: "Device", memory: float) -> None:
        self._files, self._device, self._memory = files, device.torch_device, memory
        # Those used last stay open, and others only while a fit reads them, since each may fill the device.
        self._open: WeakValueDictionary[FeaturesKey, FrameStore] = WeakValueDictionary()
        self._latest: FrameStore | None = None

    def open(self, key: FeaturesKey) -> "FrameStore":
        from speaker_trainers.training.frames import FrameStore

        store = self._open.get(key)
        if store is None:
            tables, files = ray.get(key.reference), self._files
            store = FrameStore(lambda extraction: tables[extraction].open(files), self._device, self._memory)
        self._latest = self._open[key] = store
        return store


def _open_device(capacity: "Capacity", verdict: Verdict | None) -> "Device":
    # Imported here, so that the driver, which only names the worker's class, never loads torch.
    import torch

    from speaker_trainers.training.device import Device

    torch.set_num_threads(max(1, capacity.kind.cores))
    device = torch.device(capacity.kind.device)
    return Device(device, lanes=verdict.lanes, graphs=verdict.uses_graphs) if verdict else Device(device)
