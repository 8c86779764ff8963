"""Cached frames of many clips, of any length, without copying them out of their shards."""

import errno
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import FileIO
from pathlib import Path

import numpy as np

# Well within the 256 descriptors that macOS allows a process.
_OPEN_FILES = 128
# macOS lacks it, and then reads each batch when it is needed.
_CAN_ADVISE = hasattr(os, "posix_fadvise")


@dataclass(frozen=True, eq=False)
class FrameFile:
    """A file of float16 frames, read a clip at a time so that no process holds a corpus.

    It is not mapped into memory, because each page fault would read far around its clip.
    """

    path: Path
    width: int

    def __getitem__(self, frames: slice) -> np.ndarray:
        start, size = self._bytes(frames)
        # Held until the read is done, since another thread may drop it from the cache, which would close it.
        file = _opened(self)
        content = os.pread(file.fileno(), size, start)
        if len(content) < size:
            raise OSError(errno.EIO, "cut short while in use", str(self.path))
        return np.frombuffer(content, np.float16).reshape(-1, self.width)

    def read_ahead(self, frames: slice) -> None:
        """Has the system fetch them in the background."""
        if _CAN_ADVISE:
            file = _opened(self)
            os.posix_fadvise(file.fileno(), *self._bytes(frames), os.POSIX_FADV_WILLNEED)

    def _bytes(self, frames: slice) -> tuple[int, int]:
        return frames.start * self.width * 2, (frames.stop - frames.start) * self.width * 2


@lru_cache(maxsize=_OPEN_FILES)
def _opened(file: FrameFile) -> FileIO:
    return FileIO(file.path)


@dataclass(frozen=True)
class Ragged:
    """The frames of many clips, one row for each, kept in blocks of float16 in memory or on disk.

    Row `r` is `blocks[block[r]][offset[r] : offset[r] + length[r]]`.
    """

    blocks: Sequence[np.ndarray | FrameFile]
    block: np.ndarray
    offset: np.ndarray
    length: np.ndarray

    @classmethod
    def of(cls, clips: Sequence[np.ndarray]) -> "Ragged":
        return cls(clips, np.arange(len(clips)), np.zeros(len(clips), int), np.array([len(clip) for clip in clips]))

    @classmethod
    def chain(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of each part after those of the one before."""
        firsts = np.cumsum([0, *(len(part.blocks) for part in parts)])
        return cls(
            [block for part in parts for block in part.blocks],
            np.concatenate([part.block + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.offset for part in parts]),
            np.concatenate([part.length for part in parts]),
        )

    @property
    def width(self) -> int:
        first = self.blocks[0]
        return first.width if isinstance(first, FrameFile) else first.shape[1]

    def __getitem__(self, row: int) -> np.ndarray:
        return self.blocks[self.block[row]][self.offset[row] : self.offset[row] + self.length[row]]

    def read(self, windows: np.ndarray, frames: int) -> np.ndarray:
        """[windows, frames, width] for [3, windows] of rows, first frames and counts. The rest is zero."""
        batch = np.zeros((windows.shape[1], frames, self.width), np.float16)
        for clip, (block, span) in zip(batch, self._spans(windows), strict=True):
            clip[: span.stop - span.start] = block[span]
        return batch

    def read_ahead(self, windows: np.ndarray) -> None:
        for block, span in self._spans(windows):
            if isinstance(block, FrameFile):
                block.read_ahead(span)

    def _spans(self, windows: np.ndarray) -> Iterator[tuple[np.ndarray | FrameFile, slice]]:
        rows, starts, counts = windows
        firsts = self.offset[rows] + starts
        for block, first, count in zip(self.block[rows].tolist(), firsts.tolist(), counts.tolist(), strict=True):
            yield self.blocks[block], slice(first, first + count)
