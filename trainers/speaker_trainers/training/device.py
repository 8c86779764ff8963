"""Trains several fits side by side on one device, from one thread."""

import gc
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch

from speaker_trainers.devices.arithmetic import exact_arithmetic
from speaker_trainers.devices.memory import free_share, is_out_of_memory, reclaim_if_scarce
from speaker_trainers.training.cross_validation import CrossValidation
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.job import Failure, FitRows, Job
from speaker_trainers.training.lanes import CudaLane, Lane, Pause
from speaker_trainers.training.loop import Group, Training
from speaker_trainers.training.solvers import solver_for

_FREE_SHARE_TO_ADMIT = 0.2
_POLL_SECONDS = 0.0002


class DeviceFault(Exception):
    """The device can run nothing more in this process, and it is unknown which fit broke it."""


@dataclass
class DeviceFit:
    """A job on a device, from waiting for a lane to its end."""

    job: Job
    fold: FitRows
    # Its features.
    store: FrameStore
    checkpoint: bytes | None = None
    # Has the device to itself, because it ran out of memory beside others.
    alone: bool = False
    # Set while it has a lane.
    training: Training | None = None
    # Rises as long as it gets on.
    turns_taken: int = 0
    finished: bool = False
    error: Failure | None = None
    # Why it runs eagerly although its lane has graphs.
    capture_failure: str = ""

    def group_key(self) -> Hashable | None:
        """Equal for fits that can share a lane. None for one that needs its own."""
        solver = solver_for(self.job.config)
        key = None if self.alone else solver.group_key(self.job.config, self.fold)
        return None if key is None else (solver, self.store, key)


@dataclass(eq=False)
class _BusyLane:
    group: Group
    # Those of the group that have not been removed, by their keys.
    fits: dict[int, DeviceFit]
    turns: Iterator[Pause]
    pause: Pause = Pause.UNTIL_IDLE


class Device:
    """A CPU core or a GPU. Each of its lanes trains one group of fits at a time.

    An error in one fit ends only that fit. One that leaves the GPU unusable raises DeviceFault or BrokenCapture.
    """

    def __init__(self, device: torch.device, *, lanes: int = 1, graphs: bool = True) -> None:
        self.torch_device = device
        # By all fits together.
        self.turns_taken = 0
        self._is_cuda = device.type == "cuda"
        self._free_lanes = [CudaLane(device, graphs=graphs) if self._is_cuda else Lane(device) for _ in range(lanes)]
        self._waiting: dict[int, DeviceFit] = {}
        self._busy_lanes: list[_BusyLane] = []
        # Removed, but their memory must not be handed on while their kernels still run.
        self._retiring: list[Group] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._busy_lanes or self._retiring)

    def add(self, key: int, fit: DeviceFit) -> None:
        self._waiting[key] = fit

    def remove(self, key: int) -> None:
        """Stops a fit, if it is here. The rest of its group go on."""
        self._waiting.pop(key, None)
        busy = next((each for each in self._busy_lanes if key in each.fits), None)
        if busy is None:
            return
        fit = busy.fits.pop(key)
        assert fit.training
        fit.training.is_removed, fit.training = True, None
        if not busy.fits:
            self._busy_lanes.remove(busy)
            self._retiring.append(busy.group)

    def advance(self) -> Iterator[tuple[int, DeviceFit]]:
        """Gives each ready lane a turn, and yields the fits that ended an epoch, finished or failed.

        The caller may take a checkpoint or the weights of a yielded fit. Finished and failed ones are then removed.
        """
        if self._free_idle_lanes() and self._is_cuda:
            reclaim_if_scarce(self.torch_device)
        self._admit()
        ready = [busy for busy in self._busy_lanes if busy.group.can_resume(busy.pause)]
        if self._is_cuda and not ready:
            time.sleep(_POLL_SECONDS)
        for busy in ready:
            with busy.group.lane.active(), exact_arithmetic(self.torch_device):
                self._take_turn(busy)
                for key, fit in list(busy.fits.items()):
                    if self._is_cuda and not fit.alone and fit.error and is_out_of_memory(fit.error.message):
                        self._retry_alone(key, fit)
                    elif fit.finished or fit.error:
                        yield key, fit
                        self.remove(key)
                    elif busy.pause == Pause.AFTER_EPOCH:
                        yield key, fit

    def _take_turn(self, busy: _BusyLane) -> None:
        self.turns_taken += 1
        busy.pause = next(busy.turns, Pause.UNTIL_IDLE)
        for fit in busy.fits.values():
            assert fit.training
            fit.turns_taken += 1
            fit.finished, fit.error = fit.training.is_finished, fit.training.error
            if solver := busy.group.solver:
                fit.capture_failure = solver.capture_failure
            if fit.error:
                self._check_device()

    def _free_idle_lanes(self) -> bool:
        """Returns whether there were any."""
        idle = [group for group in self._retiring if group.lane.is_idle()]
        for group in idle:
            group.lane.clear()
            self._free_lanes.append(group.lane)
            self._retiring.remove(group)
        return bool(idle)

    def _admit(self) -> None:
        """At most one group, since the next must wait until this one's memory is known."""
        if not self._waiting or not self._free_lanes:
            return
        key, first = next(iter(self._waiting.items()))
        if (self._busy_lanes or self._retiring) and not self._has_room_beside_others(first):
            return
        if first.alone and self._is_cuda:
            gc.collect()
            torch.cuda.empty_cache()
        fits = {key: first}
        if (group_key := first.group_key()) is not None:
            fits = {key: fit for key, fit in self._waiting.items() if fit.group_key() == group_key}
        lane, members = self._free_lanes.pop(), []
        for key, fit in fits.items():
            del self._waiting[key]
            kind = CrossValidation if fit.fold.folds else Training
            fit.training = kind(fit.job, fit.fold, fit.store, lane, fit.checkpoint)
            members.append(fit.training)
        group = Group(members, lane)
        self._busy_lanes.append(_BusyLane(group, fits, group.run()))

    def _has_room_beside_others(self, fit: DeviceFit) -> bool:
        if fit.alone or any(other.alone for busy in self._busy_lanes for other in busy.fits.values()):
            return False
        if not self._is_cuda:
            return True
        if not all(busy.group.has_its_memory for busy in self._busy_lanes):
            return False
        # Torch counts a running graph's working memory as cached, so its cache is not room.
        return free_share(self.torch_device) > _FREE_SHARE_TO_ADMIT

    def _retry_alone(self, key: int, fit: DeviceFit) -> None:
        self.remove(key)
        fit.alone, fit.error = True, None
        self._waiting = {key: fit, **self._waiting}

    def _check_device(self) -> None:
        if self._is_cuda:
            try:
                torch.cuda.synchronize(self.torch_device)
            except RuntimeError as error:
                raise DeviceFault(str(error)) from None
