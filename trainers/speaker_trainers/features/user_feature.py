"""A feature that a user's own function computes, as `FILE.py:NAME` in `features.kind`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from speaker_trainers.audio.pieces import collect, in_pieces
from speaker_trainers.config import Extraction
from speaker_trainers.features.spectral import LARGEST_CACHED, Signal, frame_count
from speaker_trainers.parts import UserPartError, blaming_user, user_function
from speaker_trainers.parts.importing import place_of_definition


def user_feature(signal: Signal, extraction: Extraction) -> np.ndarray:
    """What `function(samples, rate)` returns, stretched or thinned to a frame every 10 ms so that `+` can join it."""
    reference = extraction.kind
    function = user_function(reference)
    width = _width(function, reference, signal.rate)

    def pieces() -> Iterator[np.ndarray]:
        samples_done = frames_done = 0
        for piece in in_pieces(signal.samples):
            rows = _call(function, reference, piece, signal.rate)
            if rows.shape[1] != width:
                raise _mistake(function, reference, _changing_width(width, rows.shape[1]))
            samples_done += len(piece)
            count = frame_count(samples_done, signal.rate) - frames_done
            frames_done += count
            yield rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]

    return collect(pieces())


@cache
def _width(function: Callable[..., Any], reference: str, rate: int) -> int:
    """From two made-up sounds, so that every process expects the same width, whichever clips it gets."""
    time = np.arange(2 * rate) / rate
    buzz = 0.2 * (time * 150 % 1 - 0.5) + np.random.default_rng(0).normal(0, 0.002, len(time))
    long, short = (_call(function, reference, sound.astype(np.float32), rate) for sound in (buzz, buzz[:rate]))
    if long.shape[1] != short.shape[1]:
        raise _mistake(function, reference, _changing_width(long.shape[1], short.shape[1]))
    return long.shape[1]


def _call(function: Callable[..., Any], reference: str, samples: np.ndarray, rate: int) -> np.ndarray:
    with blaming_user(reference):
        # A copy, because other features read the same samples.
        returned = function(np.array(samples), rate)
    try:
        rows = np.asarray(returned, np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise _mistake(function, reference, f"returns a {type(returned).__name__}, not an array of numbers") from None
    if rows.ndim != 2 or not rows.size:
        advice = "use x[:, None] for one value a frame, or x[None] for one row a clip"
        raise _mistake(function, reference, f"returns the shape {list(rows.shape)}, not [frames, width]: {advice}")
    if not np.isfinite(rows).all():
        raise _mistake(function, reference, "returns NaN or infinity")
    if np.abs(rows).max() > LARGEST_CACHED:
        problem = f"returns {np.abs(rows).max():.3g}, and the cache's float16 ends at {LARGEST_CACHED:,.0f}"
        raise _mistake(function, reference, f"{problem}: scale it, or take its logarithm")
    return rows.astype(np.float16)


def _changing_width(one: int, other: int) -> str:
    return f"returns {one} columns for one clip and {other} for another. Time must be the first axis: [frames, width]"


def _mistake(function: Callable[..., Any], reference: str, problem: str) -> UserPartError:
    return UserPartError(f"{place_of_definition(function) or reference}: {reference} {problem}")
