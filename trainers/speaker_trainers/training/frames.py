"""The cached features that a device's fits share, held in its memory where they fit."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import Extraction
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.models.windows import Frames, StreamedFrames

_RESIDENT_SHARE_OF_FREE_MEMORY = 0.4
# Frames are never evicted, so a search over many extractions must leave room to train.
_RESIDENT_SHARE_OF_ALL_MEMORY = 0.5
_KEPT_SHARE_OF_GPU_MEMORY = 0.08
# Eight trials keep two sets each, in the half that resident frames leave.
_KEPT_SHARE_OF_GPU_CAP = 1 / 32
_CPU_BYTES_KEPT = 2 << 30
_MOST_SHARED_BYTES = 512 << 20
_UPLOAD_ROWS = 2048


class ResidentFrames:
    """Holds every frame on the device, so that gathering can be part of a graph."""

    def __init__(self, ragged: Ragged, device: torch.device) -> None:
        self.width, self.lengths = ragged.width, ragged.length
        offsets = np.concatenate([[0], ragged.length.cumsum()])
        self.frames = torch.empty((int(offsets[-1]), self.width), dtype=torch.float16, device=device)
        for first in range(0, len(self.lengths), _UPLOAD_ROWS):
            rows = range(first, min(first + _UPLOAD_ROWS, len(self.lengths)))
            part = np.concatenate([ragged[row] for row in rows])
            self.frames[offsets[rows.start] : offsets[rows.stop]] = torch.from_numpy(part)
        self.offsets = torch.from_numpy(offsets).to(device)

    def gather(self, rows: Tensor, starts: Tensor, counts: Tensor, frames: int) -> Tensor:
        within = torch.minimum(torch.arange(frames, device=rows.device), counts[:, None] - 1)
        return self.frames[(self.offsets[rows] + starts)[:, None] + within]

    def read_ahead(self, windows: np.ndarray) -> None:
        pass


class FrameStore:
    """The features of one corpus on one device, opened on first use and shared by its trials."""

    def __init__(
        self, open_features: Callable[[Extraction], Ragged], device: torch.device, memory: float = math.inf
    ) -> None:
        """`memory` caps the bytes of features that the device's trials hold together."""
        self.device, self.memory = device, memory
        self._open_features = open_features
        self._frames: dict[tuple[Extraction, ...], Frames] = {}
        # The least recently used first.
        self._shared: dict[Hashable, Any] = {}

    def __getitem__(self, extraction: Extraction) -> Frames:
        return self.chained((extraction,))

    def chained(self, copies: tuple[Extraction, ...]) -> Frames:
        """Row `r` of copy `c` is row `c * corpus rows + r`."""
        if copies not in self._frames:
            ragged = Ragged.chain([self._open_features(copy) for copy in copies])
            self._frames[copies] = ResidentFrames(ragged, self.device) if self._fits(ragged) else StreamedFrames(ragged)
        return self._frames[copies]

    def recall(self, key: Hashable) -> Any:
        """What an earlier fit gave to `share`, or None."""
        if key in self._shared:
            self._shared[key] = self._shared.pop(key)
        return self._shared.get(key)

    def share(self, key: Hashable, computed: Any) -> None:
        """Keeps something with `nbytes` for later fits, in place of older things if they would take too much room."""
        self._shared[key] = computed
        room = min(self.room_to_keep, _MOST_SHARED_BYTES)
        while len(self._shared) > 1 and sum(each.nbytes for each in self._shared.values()) > room:
            del self._shared[next(iter(self._shared))]

    @property
    def room_to_keep(self) -> float:
        """For what a trial computes once from its training rows, and as much again for its validation rows.

        Keeping changes the rounding, so this must not depend on what neighbours or an earlier run left free.
        """
        if self.device.type != "cuda":
            return min(_CPU_BYTES_KEPT, self.memory / 2)
        total = torch.cuda.get_device_properties(self.device).total_memory
        return min(total * _KEPT_SHARE_OF_GPU_MEMORY, self.memory * _KEPT_SHARE_OF_GPU_CAP)

    def _fits(self, ragged: Ragged) -> bool:
        if self.device.type != "cuda":
            return False
        free, total = torch.cuda.mem_get_info(self.device)
        held = sum(each.frames.nbytes for each in self._frames.values() if isinstance(each, ResidentFrames))
        room = min(
            free * _RESIDENT_SHARE_OF_FREE_MEMORY, min(total, self.memory) * _RESIDENT_SHARE_OF_ALL_MEMORY - held
        )
        return int(ragged.length.sum()) * ragged.width * 2 < room
