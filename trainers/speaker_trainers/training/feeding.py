"""Feeds a GPU's graph with features that do not fit on the GPU."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.features.ragged import Ragged

_BATCHES_AHEAD = 4
# Shared by all lanes. Reading releases the interpreter's lock.
_READERS = ThreadPoolExecutor(4, thread_name_prefix="feeder")


class FedFrames:
    """One batch of frames at a fixed place on the GPU, which a graph can read.

    Background threads read the coming batches into pinned memory. `upload` queues a copy of the next one, which the
    stream runs between two steps, so neither the GPU nor the training thread waits for the disk.
    """

    def __init__(self, ragged: Ragged, clips: int, frames: int, device: torch.device) -> None:
        self.width, self.lengths, self._ragged = ragged.width, ragged.length, ragged
        self._batch = torch.zeros((clips, frames, self.width), dtype=torch.float16, device=device)
        self._planned: Iterator[np.ndarray] = iter(())
        self._reading: deque[Future[Tensor]] = deque()

    def plan(self, batches: np.ndarray) -> None:
        """`batches` are an epoch's windows, as [steps, 3, clips]."""
        self._planned = iter(batches)
        self._read_on()

    def is_ready(self) -> bool:
        return not self._reading or self._reading[0].done()

    def upload(self) -> None:
        # Torch does not reuse pinned memory until the copy from it has run.
        self._batch.copy_(self._reading.popleft().result(), non_blocking=True)
        self._read_on()

    def gather(self, rows: Tensor, starts: Tensor, counts: Tensor, frames: int) -> Tensor:
        return self._batch

    def read_ahead(self, windows: np.ndarray) -> None:
        pass

    def _read_on(self) -> None:
        while len(self._reading) < _BATCHES_AHEAD and (windows := next(self._planned, None)) is not None:
            self._reading.append(_READERS.submit(self._read, windows))

    def _read(self, windows: np.ndarray) -> Tensor:
        self._ragged.read_ahead(windows)
        return torch.from_numpy(self._ragged.read(windows, self._batch.shape[1])).pin_memory()
