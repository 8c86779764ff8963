"""Chroma, tonnetz and spectral contrast, as librosa defines them, on the same frames as the Mel bins."""

from functools import cache
from itertools import pairwise

import librosa
import numpy as np

from speaker_trainers.arrays import namespace
from speaker_trainers.config import Extraction
from speaker_trainers.features.spectral import Signal, decibels

# librosa's default. A 25 ms window cannot tell semitones apart.
_WINDOW = 2048
_LOWEST_BAND_HZ, _MOST_BANDS = 200, 6
# A band's peak and valley are the means of this share of its bins.
_EXTREME_SHARE = 0.02
_RANGE_DB = 80
_TINY = float(np.finfo(np.float32).tiny)


def chroma(signal: Signal, extraction: Extraction) -> np.ndarray:
    """The power in each of the twelve pitch classes, as a share of the strongest."""
    return signal.from_power(lambda power: _chroma(power, signal.rate), _WINDOW, _WINDOW)


def tonnetz(signal: Signal, extraction: Extraction) -> np.ndarray:
    """The mean place of a frame's pitch classes on the circles of fifths, minor thirds and major thirds."""
    place_of_class = librosa.feature.tonnetz(chroma=np.eye(12)).T

    def compute(power: np.ndarray) -> np.ndarray:
        xp, classes = namespace(power), _chroma(power, signal.rate)
        return classes / xp.maximum(xp.sum(classes, axis=1, keepdims=True), _TINY) @ place_of_class

    return signal.from_power(compute, _WINDOW, _WINDOW)


def contrast(signal: Signal, extraction: Extraction) -> np.ndarray:
    """In each octave, how far the strongest bins lie above the weakest."""

    def compute(power: np.ndarray) -> np.ndarray:
        xp = namespace(power)
        peaks, valleys = [], []
        for bins, count in _octaves(signal.rate):
            ordered = xp.sort(xp.sqrt(power[:, bins]), axis=1)
            peaks.append(xp.mean(ordered[:, -count:], axis=1))
            valleys.append(xp.mean(ordered[:, :count], axis=1))
        return _levels(xp.stack(peaks, axis=1)) - _levels(xp.stack(valleys, axis=1))

    return signal.from_power(compute, _WINDOW, _WINDOW)


def _chroma(power: np.ndarray, rate: int) -> np.ndarray:
    xp = namespace(power)
    classes = power @ _chroma_filters(rate)
    return classes / xp.maximum(xp.max(classes, axis=1, keepdims=True), _TINY)


@cache
def _chroma_filters(rate: int) -> np.ndarray:
    from librosa.filters import chroma as filters  # It takes a second, which every worker would pay.

    # Speech has no tuning to estimate.
    return filters(sr=rate, n_fft=_WINDOW, tuning=0.0).T


def _octaves(rate: int) -> list[tuple[slice, int]]:
    """Each band's bins, and how many of them make its peak or valley. The last band takes all that is left."""
    count = min(_MOST_BANDS, int(np.log2(rate / 2 / _LOWEST_BAND_HZ) + 0.9))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / rate)
    bands = []
    edges: list[float] = [0, *(_LOWEST_BAND_HZ * 2**number for number in range(count)), np.inf]
    for low, high in pairwise(edges):
        first, end = max(int(np.sum(hertz < low)) - 1, 0), int(np.sum(hertz <= high))
        # A band's top bin is counted here, but belongs to the next band.
        extremes = max(round(_EXTREME_SHARE * (end - first)), 1)
        bands.append((slice(first, end if np.isinf(high) else end - 1), extremes))
    return bands


def _levels(magnitudes: np.ndarray) -> np.ndarray:
    xp, levels = namespace(magnitudes), decibels(magnitudes)
    return xp.maximum(levels, xp.max(levels) - _RANGE_DB)
