"""Cached frames of many clips, of any length, without copying them out of their shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Row `r` is `blocks[block[r]][offset[r] : offset[r] + length[r]]`. Blocks are float16 and may be memory-mapped."""

    blocks: Sequence[np.ndarray]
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
        return self.blocks[0].shape[1]

    def __getitem__(self, row: int) -> np.ndarray:
        return self.blocks[self.block[row]][self.offset[row] : self.offset[row] + self.length[row]]
