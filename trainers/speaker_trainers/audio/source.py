"""What the two decoding libraries have in common: the bytes of a recording go in, and a `Track` comes out."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np

_MOST_BYTES_READ = 1 << 20

# A segment that starts earlier than this is cheap to reach by decoding all that precedes it.
SECONDS_READ_THROUGH = 60.0
_BLOCK_SECONDS = 10
_MOST_BLOCK_SAMPLES = 1 << 22


class SourceFile:
    """A file that keeps a failure to read it for later, since the libraries would take one for the file's end.

    It has no name, from whose ending FFmpeg would guess the format.
    """

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self._skipped = file, 0
        self.size = file.seek(0, os.SEEK_END)
        self.failure: BaseException | None = None
        self._replaced: dict[int, int] = {}

    def skip(self, count: int) -> None:
        """Readers see the file without its first bytes."""
        self._skipped += count
        self.size -= count

    def replace(self, offset: int, content: bytes) -> None:
        """Readers see these bytes in place of the file's own. Nothing is written."""
        self._replaced.update(enumerate(content, offset))

    def readinto(self, buffer: bytearray) -> int:
        try:
            count = self._file.readinto(buffer)
        except BaseException as error:  # Ctrl-C too would be lost in a library's callback.
            self.failure = error
            return 0
        for offset, byte in self._replaced.items():
            if 0 <= (place := offset - self.tell() + count) < count:
                memoryview(buffer)[place] = byte
        return count

    def read(self, size: int) -> bytes:
        """At most a megabyte: FFmpeg asks for whatever size a damaged header names, and asks again for the rest."""
        try:
            buffer = bytearray(min(size, _MOST_BYTES_READ))
            return bytes(memoryview(buffer)[: self.readinto(buffer)])
        except MemoryError as error:
            self.failure = error
            return b""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """-1 for a place that no file has, which a damaged header may ask for."""
        try:
            place = offset + self._skipped if whence == os.SEEK_SET else offset
            return self._file.seek(place, whence) - self._skipped
        except (ValueError, OverflowError):
            return -1
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOVERFLOW):
                self.failure = error
            return -1

    def tell(self) -> int:
        return self._file.tell() - self._skipped

    def read_at(self, offset: int, size: int) -> bytes:
        self.seek(offset)
        return self.read(size)


@contextmanager
def open_source(source: Path | bytes) -> Iterator[SourceFile]:
    """If a read failed, that failure is raised in place of whatever was made of the bytes that did arrive."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as opened:
        file = SourceFile(opened)
        try:
            yield file
        finally:
            if file.failure:
                raise file.failure from None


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
