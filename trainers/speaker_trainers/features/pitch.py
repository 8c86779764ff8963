"""The voice's fundamental frequency (F0), by Boersma's (1993) corrected autocorrelation.

librosa's pYIN takes about 15 times as long, and its plain YIN does not say which frames are voiced.
"""

from functools import cache

import numpy as np

from speaker_trainers.arrays import as_float, length, namespace, quantiles
from speaker_trainers.config import Extraction
from speaker_trainers.features.spectral import Signal, decibels, hamming

# From a low man's voice to a small child's.
LOWEST_HZ, HIGHEST_HZ = 60, 600
# F0 is given in semitones above this, which is between men's and women's.
REFERENCE_HZ = 160
_PERIODS_IN_WINDOW = 3
# Higher harmonics are blurred by the smallest change of pitch within a window.
_HIGHEST_HARMONIC_HZ = 1500
_CANDIDATES = 4
# A periodic sound repeats after two periods as well as after one, so a higher F0 wins a close call.
_BONUS_PER_OCTAVE = 0.03
# One person's F0 seldom leaves an octave around their usual one.
_COST_PER_OCTAVE_FROM_MEDIAN = 0.25
_LEAST_VOICING = 0.55
_QUIETEST_VOICED_DB = -30


def pitch(signal: Signal, extraction: Extraction) -> np.ndarray:
    """[frames, 7]: F0, voicing from 0 to 1, and the size of F0's step from the frame before; then four statistics of
    the clip, the same in every frame: F0's median, 10th and 90th percentile, and the share of voiced frames.

    F0 is interpolated through frames that are not voiced. A clip without any gives zeros.
    """
    semitones, voicing = track_pitch(signal)
    xp, is_voiced = namespace(voicing), voicing >= _LEAST_VOICING
    counted = _voiced_or_all(is_voiced)
    track = _bridged(semitones, counted)
    steps = xp.minimum(xp.abs(track - xp.concat([track[:1], track[:-1]])), 2.0)
    share_voiced = xp.mean(as_float(is_voiced), keepdims=True)
    statistics = xp.concat([quantiles(semitones[counted], [0.5, 0.1, 0.9]), share_voiced])
    columns = xp.concat([xp.stack([track, voicing, steps], axis=1), xp.ones_like(track)[:, None] * statistics], axis=1)
    return columns * as_float(xp.any(is_voiced))


def track_pitch(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, its likeliest F0 in semitones, and how well the sound repeats at that period."""
    width = _PERIODS_IN_WINDOW * signal.rate // LOWEST_HZ
    fft_size = 2 ** (width + signal.rate // LOWEST_HZ + 2).bit_length()
    found = as_float(signal.from_power(lambda power: _candidates(power, signal.rate, width, fft_size), fft_size, width))
    xp = namespace(found)
    semitones, strengths, level = found[:, :_CANDIDATES], found[:, _CANDIDATES:-1], found[:, -1]
    is_audible = level > quantiles(level, [0.95]) + _QUIETEST_VOICED_DB
    strengths = strengths * as_float(is_audible)[:, None]

    def best_by(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best = xp.argmax(scores, axis=1, keepdims=True)
        return xp.take_along_axis(semitones, best, axis=1)[:, 0], xp.take_along_axis(strengths, best, axis=1)[:, 0]

    scores = strengths + _BONUS_PER_OCTAVE * semitones / 12
    first_guess, voicing = best_by(scores)
    median = quantiles(first_guess[_voiced_or_all(voicing >= _LEAST_VOICING)], [0.5])
    track, voicing = best_by(scores - _COST_PER_OCTAVE_FROM_MEDIAN * xp.abs(semitones - median) / 12)
    return track, xp.clip(voicing, 0.0, 1.0)


def _voiced_or_all(is_voiced: np.ndarray) -> np.ndarray:
    """Statistics need at least one frame."""
    return is_voiced | ~namespace(is_voiced).any(is_voiced)


def _bridged(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each unknown value on the line between its known neighbours."""
    xp = namespace(values)
    places = xp.arange(length(values))
    known, passed = places[is_known], xp.cumulative_sum(xp.astype(is_known, xp.int64))
    left, right = xp.take(known, xp.maximum(passed - 1, 0)), xp.take(known, xp.minimum(passed, length(known) - 1))
    share = as_float(places - left) / as_float(xp.maximum(right - left, 1))
    return xp.take(values, left) + (xp.take(values, right) - xp.take(values, left)) * share


def _candidates(power: np.ndarray, rate: int, width: int, fft_size: int) -> np.ndarray:
    """For each frame: the F0 of the highest peaks of its autocorrelation, their heights, and the frame's level."""
    xp = namespace(power)
    bins, lags, to_correlation = _autocorrelation(rate, width, fft_size)
    energy = xp.sum(power[:, bins], axis=1, keepdims=True)
    repeats = (power[:, bins] / xp.maximum(energy, 1e-20)) @ to_correlation
    before, middle, after = repeats[:, :-2], repeats[:, 1:-1], repeats[:, 2:]
    is_peak = (middle > before) & (middle >= after) & (middle > 0)
    # The top of the parabola through a peak and its neighbours.
    shifts = xp.clip(0.5 * (before - after) / xp.minimum(before - 2 * middle + after, -1e-9), -0.5, 0.5)
    periods, heights = shifts + lags, xp.where(is_peak, middle, 0.0)
    preferred = xp.where(is_peak, middle - _BONUS_PER_OCTAVE * np.log2(lags), -1.0)
    chosen = []
    for _ in range(_CANDIDATES):
        chosen.append(xp.argmax(preferred, axis=1, keepdims=True))
        preferred = xp.where(chosen[-1] == np.arange(len(lags)), -2.0, preferred)
    peaks = xp.concat(chosen, axis=1)
    semitones = 12 * xp.log2(rate / REFERENCE_HZ / xp.take_along_axis(periods, peaks, axis=1))
    return xp.concat([semitones, xp.take_along_axis(heights, peaks, axis=1), decibels(energy)], axis=1)


@cache
def _autocorrelation(rate: int, width: int, fft_size: int) -> tuple[slice, np.ndarray, np.ndarray]:
    """The bins that are read, the lags that may be a period, and the matrix from those bins' power to the
    autocorrelation at those lags and one more on each side."""
    bins = slice(int(0.8 * LOWEST_HZ * fft_size / rate) + 1, _HIGHEST_HARMONIC_HZ * fft_size // rate)
    lags = np.arange(rate // HIGHEST_HZ - 1, rate // LOWEST_HZ + 2)
    cosines = np.cos(2 * np.pi * np.arange(bins.start, bins.stop)[:, None] * lags / fft_size)
    # The window alone makes the autocorrelation fall with the lag.
    of_window = np.correlate(hamming(width), hamming(width), "full")[width - 1 :]
    return bins, lags[1:-1].astype(np.float32), (cosines * of_window[0] / of_window[lags]).astype(np.float32)
