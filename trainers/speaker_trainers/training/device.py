"""Trains several trials side by side on one device, from one thread."""

import gc
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from speaker_trainers.devices.arithmetic import exact_arithmetic
from speaker_trainers.devices.memory import free_share, is_out_of_memory, reclaim_if_scarce
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import Failure, Fold, Job
from speaker_trainers.training.lanes import BrokenCapture, CudaLane, Lane, Pause
from speaker_trainers.training.loop import Training

_FREE_SHARE_TO_ADMIT = 0.2
_POLL_SECONDS = 0.0002


class DeviceFault(Exception):
    """The device can run nothing more in this process, and it is unknown which trial broke it."""


@dataclass
class Trial:
    """A job on a device, from waiting for a lane to its end."""

    job: Job
    fold: Fold
    checkpoint: bytes | None = None
    # Its features, if they are not the device's.
    store: FrameStore | None = None
    # Has the device to itself, because it ran out of memory beside others.
    alone: bool = False
    # Both are set while it has a lane.
    training: Training | None = None
    turns: Iterator[Pause] | None = None
    pause: Pause = Pause.UNTIL_IDLE
    # Rises as long as it gets on.
    turns_taken: int = 0
    finished: bool = False
    error: Failure | None = None
    # Why it runs eagerly although its lane has graphs.
    capture_failure: str = ""


class Device:
    """A CPU core or a GPU, with a lane for each trial that it trains at once.

    An error in one trial ends only that trial. One that leaves the GPU unusable raises DeviceFault or BrokenCapture.
    """

    def __init__(self, store: FrameStore, *, lanes: int = 1, graphs: bool = True) -> None:
        self.store = store
        # By all trials together.
        self.turns_taken = 0
        self._is_cuda = store.device.type == "cuda"
        self._free_lanes = [
            CudaLane(store.device, graphs=graphs) if self._is_cuda else Lane(store.device) for _ in range(lanes)
        ]
        self._waiting: dict[int, Trial] = {}
        self._running: dict[int, Trial] = {}
        # Removed, but their memory must not be handed on while their kernels still run.
        self._retiring: list[Training] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._running or self._retiring)

    def add(self, key: int, trial: Trial) -> None:
        self._waiting[key] = trial

    def remove(self, key: int) -> None:
        self._waiting.pop(key, None)
        if (trial := self._running.pop(key, None)) and trial.training:
            self._retiring.append(trial.training)
            trial.training = trial.turns = None

    def advance(self) -> Iterator[tuple[int, Trial]]:
        """Gives each ready trial a turn, and yields those that ended an epoch, finished or failed.

        The caller may take a checkpoint or the weights of a yielded trial. Finished and failed ones are then removed.
        """
        if self._free_idle_lanes() and self._is_cuda:
            reclaim_if_scarce(self.store.device)
        self._admit()
        ready = [
            (key, trial)
            for key, trial in self._running.items()
            if trial.training and trial.training.can_resume(trial.pause)
        ]
        if self._is_cuda and not ready:
            time.sleep(_POLL_SECONDS)
        for key, trial in ready:
            assert trial.training
            with trial.training.lane.active(), exact_arithmetic(self.store.device):
                self._take_turn(trial)
                if self._is_cuda and not trial.alone and trial.error and is_out_of_memory(trial.error.message):
                    self._retry_alone(key, trial)
                elif trial.pause == Pause.AFTER_EPOCH or trial.finished or trial.error:
                    yield key, trial
            if trial.finished or trial.error:
                self.remove(key)

    def _take_turn(self, trial: Trial) -> None:
        assert trial.training and trial.turns
        trial.turns_taken += 1
        self.turns_taken += 1
        try:
            trial.pause = next(trial.turns)
        except StopIteration:
            trial.finished = True
        except BrokenCapture:
            raise
        except Exception as error:
            trial.error = Failure.of(error)
        if solver := trial.training.solver:
            trial.capture_failure = solver.capture_failure
        if trial.error:
            self._check_device()

    def _free_idle_lanes(self) -> bool:
        """Returns whether there were any."""
        idle = [training for training in self._retiring if training.lane.is_idle()]
        for training in idle:
            training.lane.clear()
            self._free_lanes.append(training.lane)
            self._retiring.remove(training)
        return bool(idle)

    def _admit(self) -> None:
        """At most one trial, since the next must wait until this one's memory is known."""
        if not self._waiting or not self._free_lanes:
            return
        key, trial = next(iter(self._waiting.items()))
        if (self._running or self._retiring) and not self._has_room_beside_others(trial):
            return
        if trial.alone and self._is_cuda:
            gc.collect()
            torch.cuda.empty_cache()
        trial.training = Training(trial.job, trial.fold, trial.store or self.store, self._free_lanes.pop())
        trial.turns, trial.pause = trial.training.run(trial.checkpoint), Pause.UNTIL_IDLE
        self._running[key] = self._waiting.pop(key)

    def _has_room_beside_others(self, trial: Trial) -> bool:
        others = self._running.values()
        if trial.alone or any(other.alone for other in others):
            return False
        if not self._is_cuda:
            return True
        if not all(other.training and other.training.has_its_memory for other in others):
            return False
        # Torch counts a running graph's working memory as cached, so its cache is not room.
        return free_share(self.store.device) > _FREE_SHARE_TO_ADMIT

    def _retry_alone(self, key: int, trial: Trial) -> None:
        self.remove(key)
        trial.alone, trial.error = True, None
        self._waiting = {key: trial, **self._waiting}

    def _check_device(self) -> None:
        if self._is_cuda:
            try:
                torch.cuda.synchronize(self.store.device)
            except RuntimeError as error:
                raise DeviceFault(str(error)) from None
