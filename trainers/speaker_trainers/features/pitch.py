"""The voice's fundamental frequency (F0), by Boersma's (1993) corrected autocorrelation.

librosa's pYIN takes about 15 times as long, and its plain YIN does not say which frames are voiced.
"""

import numpy as np
import scipy.fft

from speaker_trainers.config import Extraction
from speaker_trainers.features.spectral import Signal, decibels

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
    is_voiced = voicing >= _LEAST_VOICING
    if not is_voiced.any():
        return np.zeros((len(voicing), 7))
    voiced = semitones[is_voiced]
    track = np.interp(np.arange(len(semitones)), np.flatnonzero(is_voiced), voiced)
    steps = np.abs(np.diff(track, prepend=track[0])).clip(max=2)
    statistics = [*np.percentile(voiced, [50, 10, 90]), is_voiced.mean()]
    return np.column_stack([track, voicing, steps, np.tile(statistics, (len(track), 1))])


def track_pitch(signal: Signal) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, its likeliest F0 in semitones, and how well the sound repeats at that period."""
    width = _PERIODS_IN_WINDOW * signal.rate // LOWEST_HZ
    fft_size = 2 * scipy.fft.next_fast_len((width + signal.rate // LOWEST_HZ) // 2 + 2, real=True)
    found = signal.from_power(lambda power: _candidates(power, signal.rate, width), fft_size, width).astype(np.float32)
    semitones, strengths, level = found[:, :_CANDIDATES], found[:, _CANDIDATES:-1], found[:, -1]
    is_audible = level > np.percentile(level, 95) + _QUIETEST_VOICED_DB
    strengths = strengths * is_audible[:, None]
    frames = np.arange(len(found))
    scores = strengths + _BONUS_PER_OCTAVE * semitones / 12
    best = scores.argmax(axis=1)
    is_voiced = strengths[frames, best] >= _LEAST_VOICING
    if is_voiced.any():
        median = np.median(semitones[frames, best][is_voiced])
        best = (scores - _COST_PER_OCTAVE_FROM_MEDIAN * np.abs(semitones - median) / 12).argmax(axis=1)
    return semitones[frames, best], strengths[frames, best].clip(0, 1)


def _candidates(power: np.ndarray, rate: int, width: int) -> np.ndarray:
    """For each frame: the F0 of the highest peaks of its autocorrelation, their heights, and the frame's level."""
    fft_size = 2 * (power.shape[1] - 1)
    hertz = np.fft.rfftfreq(fft_size, 1 / rate)
    power = power * ((hertz > 0.8 * LOWEST_HZ) & (hertz < _HIGHEST_HARMONIC_HZ))
    lags = np.arange(rate // HIGHEST_HZ - 1, rate // LOWEST_HZ + 2)
    correlation = scipy.fft.irfft(power)
    energy = correlation[:, :1]
    # The window alone makes the autocorrelation fall with the lag.
    of_window = scipy.fft.irfft(np.abs(scipy.fft.rfft(np.hamming(width + 1)[:-1], fft_size)) ** 2)
    repeats = correlation[:, lags] / np.maximum(energy, 1e-20) / (of_window[lags] / of_window[0]).astype(np.float32)

    before, middle, after = repeats[:, :-2], repeats[:, 1:-1], repeats[:, 2:]
    heights = np.where((middle > before) & (middle >= after), middle, 0)
    preferred = heights - _BONUS_PER_OCTAVE * np.log2(lags[1:-1])
    peaks = np.argpartition(np.where(heights > 0, preferred, -1), -_CANDIDATES, axis=1)[:, -_CANDIDATES:]
    before, middle, after, heights = (np.take_along_axis(each, peaks, 1) for each in (before, middle, after, heights))
    # The top of the parabola through a peak and its neighbours.
    shift = (0.5 * (before - after) / np.minimum(before - 2 * middle + after, -1e-9)).clip(-0.5, 0.5)
    semitones = 12 * np.log2(rate / (lags[1:-1][peaks] + shift) / REFERENCE_HZ)
    return np.hstack([semitones, heights, decibels(energy)])
