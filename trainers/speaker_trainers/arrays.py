"""Arithmetic that runs on NumPy's arrays, and that export runs again on symbolic ones to record it as a graph.

A function is both if it keeps to the array API standard through `namespace`, and if no `if` or loop depends on an
array's values or on the length of a clip.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np


def namespace(array: np.ndarray) -> Any:
    """The module with this array's functions: `numpy`, or `ndonnx` during export."""
    return array.__array_namespace__()


def length(array: np.ndarray) -> Any:
    """Of the first axis. During export it is a symbolic number."""
    return getattr(array, "dynamic_shape", array.shape)[0]


def as_float(array: np.ndarray) -> np.ndarray:
    xp = namespace(array)
    return xp.astype(array, xp.float64)


def interpolate(x: np.ndarray, at: Sequence[float] | np.ndarray, values: Sequence[float] | np.ndarray) -> np.ndarray:
    """As `numpy.interp`, for a vector `x` and a few fixed points."""
    xp, at, values = namespace(x), np.asarray(at, float), np.asarray(values, float)
    found = xp.zeros_like(as_float(x)) + values[0]
    for start, span, rise in zip(at, np.diff(at), np.diff(values), strict=False):
        share = xp.clip((x - start) / span, 0.0, 1.0) if span else as_float(x >= start)
        found = found + rise * share
    return found


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """As `numpy.quantile`, for a vector that is not empty."""
    xp = namespace(values)
    ordered, places = as_float(xp.sort(values)), xp.asarray(np.array(shares)) * (length(values) - 1)
    below, above = (xp.take(ordered, xp.astype(each, xp.int64)) for each in (xp.floor(places), xp.ceil(places)))
    return below + (above - below) * (places - xp.floor(places))


def neighbourhoods(values: np.ndarray, size: int) -> np.ndarray:
    """The `size` values around each along the first axis, as a last axis. They are mirrored beyond the ends.

    For NumPy's arrays only.
    """
    padding = [(size // 2, (size - 1) // 2), *[(0, 0)] * (values.ndim - 1)]
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, padding, mode="symmetric"), size, axis=0)
