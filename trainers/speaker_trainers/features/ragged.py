"""Cached frames of many clips, of any length, without copying them out of their shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from speaker_trainers.features.frame_file import FrameFile


@dataclass(frozen=True)
class Ragged:
    """Row `r` is `blocks[block[r]][offset[r] : offset[r] + length[r]]`. Blocks are float16."""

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
