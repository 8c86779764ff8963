"""Embeddings that were computed elsewhere: one vector for each clip, in place of its audio."""

import io
import math
from pathlib import Path

import numpy as np

from speaker_trainers.audio.faults import UnusableAudio

EMBEDDING_ENDING = ".npy"
MOST_VALUES = 65_536
# Features are cached as float16.
_LARGEST_VALUE = float(np.finfo(np.float16).max)
# Room for a header and `MOST_VALUES` of NumPy's widest number.
_MOST_BYTES = 2 << 20


class UnusableEmbedding(UnusableAudio):
    """A fault of an embedding. Like one of a recording, it leaves that clip out and spares the others."""


def is_embedding_file(path: str | Path) -> bool:
    return str(path).lower().endswith(EMBEDDING_ENDING)


def read_embedding(path: Path) -> np.ndarray:
    """The vector in a .npy file, as `as_embedding` gives it. Nothing is unpickled."""
    with path.open("rb") as file:
        content = io.BytesIO(file.read(_MOST_BYTES))
    try:
        is_first_version = np.lib.format.read_magic(content) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(content)
    except Exception:
        # The header is Python text, and NumPy lets the parser's many kinds of error through.
        raise UnusableEmbedding("not an array of numbers") from None
    _check_layout(shape, dtype)
    try:
        return as_embedding(np.frombuffer(content.read(), dtype, count=math.prod(shape)))
    except ValueError:
        raise UnusableEmbedding("truncated") from None


def as_embedding(values: object) -> np.ndarray:
    """A vector as a feature of one frame, float16 [1, width]. Axes of length 1, as in [1, 1, 192], do not count."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        raise UnusableEmbedding("not an array of numbers") from None
    _check_layout(array.shape, array.dtype)
    if not np.isfinite(array).all():
        raise UnusableEmbedding("non-finite values")
    if array.max() > _LARGEST_VALUE or array.min() < -_LARGEST_VALUE:
        raise UnusableEmbedding(f"values beyond {_LARGEST_VALUE:,.0f} (scale the embeddings down)")
    embedding = array.astype(np.float32).astype(np.float16).reshape(1, -1)
    if not embedding.any():
        raise UnusableEmbedding("all zeros")
    return embedding


def _check_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "fiu":
        raise UnusableEmbedding("not an array of numbers")
    if not shape or min(shape) < 1:
        raise UnusableEmbedding("no vector")
    # Several rows could be one clip's frames or many clips, and a wrong guess would go unnoticed.
    if sum(length > 1 for length in shape) > 1:
        raise UnusableEmbedding("several vectors (give each clip one, such as the mean of its frames)")
    if math.prod(shape) > MOST_VALUES:
        raise UnusableEmbedding(f"more than {MOST_VALUES:,} values")
