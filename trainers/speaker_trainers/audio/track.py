"""What the two decoding libraries have in common."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

# A segment that starts earlier than this is cheap to reach by decoding all that precedes it.
SECONDS_READ_THROUGH = 60.0
_BLOCK_SECONDS = 10
_MOST_BLOCK_SAMPLES = 1 << 22


class Track(Protocol):
    """The sound in an open file."""

    rate: int
    channels: int
    # The length that the file states, if it states one.
    seconds: float | None

    def blocks(self, start: float, end: float | None) -> Iterator[np.ndarray]:
        """Consecutive float32 [frames, channels] arrays. Raises UnusableAudio, perhaps after some."""

    def close(self) -> None: ...


def block_frames(rate: int, channels: int) -> int:
    return min(_BLOCK_SECONDS * rate, _MOST_BLOCK_SAMPLES // channels)
