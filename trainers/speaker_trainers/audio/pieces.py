"""Arrays as long as a recording of hours, of which only a piece is in memory at a time."""

import errno
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import soxr

# Over four minutes at 16 kHz. Nearly every clip is a single piece.
PIECE_SAMPLES = 1 << 22
_MOST_BYTES_IN_MEMORY = 64 << 20


def collect(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """The pieces end to end. A long result is mapped from a temporary file, which goes when the array does."""
    rest, held, size = iter(pieces), [], 0
    for piece in rest:
        held.append(piece)
        size += piece.nbytes
        if size > _MOST_BYTES_IN_MEMORY:
            break
    else:
        return np.ascontiguousarray(held[0]) if len(held) == 1 else np.concatenate(held)
    try:
        with tempfile.TemporaryFile() as file:
            for piece in chain(held, rest):
                file.write(np.ascontiguousarray(piece).data)
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        advice = f"{tempfile.gettempdir()} has no room for a long clip; set TMPDIR to a larger disk"
        raise OSError(error.errno, advice) from None
    row = held[0].shape[1:]
    rows = len(mapped) // (held[0].itemsize * int(np.prod(row)))
    return np.ndarray((rows, *row), held[0].dtype, buffer=mapped)


def in_pieces(samples: np.ndarray) -> Iterator[np.ndarray]:
    """At least one piece. They are equally long, so that the last is never too short to work on."""
    count = max(-(-samples.size // PIECE_SAMPLES), 1)
    for start, stop in pairwise(len(samples) * number // count for number in range(count + 1)):
        yield samples[start:stop]
        release(samples)


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return samples
    stream = soxr.ResampleStream(rate, new_rate, num_channels=1, dtype=samples.dtype)

    def pieces() -> Iterator[np.ndarray]:
        left = len(samples)
        for piece in in_pieces(samples):
            left -= len(piece)
            yield stream.resample_chunk(piece, last=left == 0)

    return collect(pieces())


def resample_about_mean(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """As `resample`, which takes what lies beyond the ends for zero and so makes two clicks of an offset."""
    if rate == new_rate:
        return samples
    mean = samples.dtype.type(sum(piece.sum(dtype=np.float64) for piece in in_pieces(samples)) / len(samples))
    centred = resample(collect(piece - mean for piece in in_pieces(samples)), rate, new_rate)
    return collect(piece + mean for piece in in_pieces(centred))


def release(array: np.ndarray) -> None:
    """Gives back the memory that reading a result of `collect` took, or a slice of one. Its values stay."""
    memory = array.base.base if isinstance(array.base, np.ndarray) else array.base
    if isinstance(memory, mmap.mmap):
        memory.madvise(mmap.MADV_DONTNEED)
