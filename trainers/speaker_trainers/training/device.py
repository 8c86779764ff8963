"""Trains several trials side by side on one device, from one thread."""

import gc
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import Fold, Job
from speaker_trainers.training.lanes import BrokenCapture, CudaLane, Lane
from speaker_trainers.training.loop import Training
from speaker_trainers.training.memory import free_share, reclaim_if_scarce

_FREE_SHARE_TO_ADMIT = 0.2
_POLL_SECONDS = 0.0002
# The driver, cuBLAS and cuDNN allocate outside torch, and fail with plain RuntimeErrors.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class DeviceFault(Exception):
    """The device can run nothing more in this process, and it is unknown which trial broke it."""


@dataclass
class Trial:
    job: Job
    fold: Fold
    checkpoint: bytes | None = None
    # Has the device to itself: it ran out of memory, or was there when the device broke.
    alone: bool = False
    training: Training | None = None
    turns: Iterator[bool] | None = None
    finished: bool = False
    error: Exception | None = None


class Device:
    def __init__(self, store: FrameStore, *, lanes: int = 1, graphs: bool = True) -> None:
        self.store = store
        self._is_cuda = store.device.type == "cuda"
        self._free_lanes = [
            CudaLane(store.device, graphs=graphs) if self._is_cuda else Lane(store.device) for _ in range(lanes)
        ]
        self._waiting: dict[int, Trial] = {}
        self._running: dict[int, Trial] = {}
        self._has_leftovers = False

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, key: int, trial: Trial) -> None:
        self._waiting[key] = trial

    def remove(self, key: int) -> None:
        self._waiting.pop(key, None)
        if (trial := self._running.pop(key, None)) and trial.training:
            # Its memory must not be handed on while its kernels still run.
            trial.training.lane.wait()
            self._free_lanes.append(trial.training.lane)
            trial.training = trial.turns = None
            self._has_leftovers = self._is_cuda

    def advance(self) -> Iterator[tuple[int, Trial]]:
        """Gives each idle trial a turn, and yields those that ended an epoch, finished or failed.

        The caller may take a checkpoint or the weights of a yielded trial. Finished and failed ones are then removed.
        """
        self._admit()
        ready = [
            (key, trial) for key, trial in self._running.items() if trial.training and trial.training.lane.is_idle()
        ]
        if not ready:
            time.sleep(_POLL_SECONDS)
        for key, trial in ready:
            assert trial.training and trial.turns
            with trial.training.lane.active():
                try:
                    ended_epoch = next(trial.turns, None)
                except BrokenCapture as error:
                    raise DeviceFault(str(error)) from error
                except Exception as error:
                    ended_epoch, trial.error = False, error.with_traceback(None)
                    self._check_device()
                trial.finished = ended_epoch is None
                if self._is_cuda and not trial.alone and _is_out_of_memory(trial.error):
                    self._retry_alone(key, trial)
                elif ended_epoch or trial.finished or trial.error:
                    yield key, trial
            if trial.finished or trial.error:
                self.remove(key)

    def _admit(self) -> None:
        if self._has_leftovers:
            self._has_leftovers = False
            reclaim_if_scarce(self.store.device)
        for key, trial in list(self._waiting.items()):
            if not self._free_lanes or (self._running and not self._has_room_beside_others(trial)):
                return
            if trial.alone and self._is_cuda:
                gc.collect()
                torch.cuda.empty_cache()
            trial.training = Training(trial.job, trial.fold, self.store, self._free_lanes.pop())
            trial.turns = trial.training.run(trial.checkpoint)
            self._running[key] = self._waiting.pop(key)

    def _has_room_beside_others(self, trial: Trial) -> bool:
        if trial.alone or any(other.alone for other in self._running.values()):
            return False
        # Torch counts a running graph's working memory as cached, so its cache is not room.
        return not self._is_cuda or free_share(self.store.device) > _FREE_SHARE_TO_ADMIT

    def _retry_alone(self, key: int, trial: Trial) -> None:
        self.remove(key)
        trial.alone, trial.error = True, None
        self._waiting = {key: trial, **self._waiting}

    def _check_device(self) -> None:
        if self._is_cuda:
            try:
                torch.cuda.synchronize(self.store.device)
            except RuntimeError as error:
                raise DeviceFault(str(error)) from error


def _is_out_of_memory(error: Exception | None) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)
