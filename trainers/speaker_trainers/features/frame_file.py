"""A file of float16 frames, read a clip at a time so that no process holds a corpus."""

import errno
import os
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
    """Not mapped: a page fault would read far around each clip, one clip after another."""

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
