"""Synthetic sounds to lay behind speech: noise, a melody and a crowd. None is made from a recording of anyone."""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.fft
import soxr

_TALKER_RATE = 16_000
_TALKERS, _TALKER_SECONDS = 24, 5
_TALKERS_IN_A_CROWD = (3, 8)
# Of a man's first four formants, in Hz: the ranges that vowels cover, and the bandwidths.
_FORMANT_RANGES = np.array([[270, 800], [850, 2300], [2200, 3000], [3200, 3900]])
_BANDWIDTHS = np.array([90, 120, 180, 250])
_HOP = 160


def filtered(samples: np.ndarray, rate: int, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Through a filter without delay, given as its gain at each frequency in Hz."""
    size = scipy.fft.next_fast_len(len(samples), real=True)
    hertz = scipy.fft.rfftfreq(size, 1 / rate).clip(min=1)
    return scipy.fft.irfft(scipy.fft.rfft(samples, size) * gain(hertz), size)[: len(samples)]


def coloured_noise(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """From white to brown, steady or swelling, and at times only within the telephone's band."""
    slope = max(random.uniform(-0.5, 2), 0)
    highest = 4000 if random.random() < 0.3 else rate
    noise = filtered(
        random.standard_normal(length), rate, lambda hertz: (hertz + 80) ** (-slope / 2) * (hertz < highest)
    )
    if random.random() < 0.3:
        noise *= np.exp(0.6 * _wandering(length, rate / random.uniform(0.5, 6), random))
    return noise


def melody(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Chords of decaying notes with overtones."""
    time = np.arange(round(random.uniform(0.2, 0.8) * rate), dtype=np.float32) / rate
    decay, dullness = np.exp(-random.uniform(0, 6) * time), random.uniform(0.7, 2)
    overtones, chords = np.arange(1, 7), []
    for _ in range(-(-length // len(time))):
        hertz = np.outer(65 * 2 ** (random.integers(0, 42, 3) / 12), overtones).ravel()
        strengths = np.tile(overtones**-dullness, 3) * (hertz < rate / 2)
        chords.append(strengths @ np.sin(np.outer(2 * np.pi * hertz, time).astype(np.float32)) * decay)
    return np.concatenate(chords)[:length]


def babble(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Several synthetic talkers at once, at times only within the telephone's band."""
    # Playing the crowd a little faster or slower makes other voices of the same talkers.
    played_at = _TALKER_RATE * random.uniform(0.9, 1.1)
    places = np.arange(int(length * played_at / rate) + 8)
    crowd = np.zeros(len(places), np.float32)
    for number in random.choice(_TALKERS, random.integers(*_TALKERS_IN_A_CROWD, endpoint=True), replace=False):
        talker = _talker(int(number))
        crowd += talker.take(places + random.integers(len(talker)), mode="wrap") * random.uniform(0.6, 1)
    crowd = soxr.resample(crowd, played_at, rate)[:length]
    return filtered(crowd, rate, lambda hertz: hertz < 4000) if random.random() < 0.4 else crowd


@cache
def _talker(number: int) -> np.ndarray:
    """A source-filter voice that says vowels, hisses and pauses. Its deviation is 1."""
    random, length = np.random.default_rng(number), _TALKER_SECONDS * _TALKER_RATE
    # From a deep man's voice at 0 to a child's at 1.
    height = number / (_TALKERS - 1)
    pitch = 90 * 3**height * np.exp(0.14 * _wandering(length, _TALKER_RATE / 4, random))
    pulses = np.diff(np.floor(np.cumsum(pitch) / _TALKER_RATE), prepend=0)
    voiced, breath = _spectra(pulses / pulses.std()), _spectra(random.standard_normal(length))

    frames, hertz = len(voiced), scipy.fft.rfftfreq(4 * _HOP, 1 / _TALKER_RATE)
    tract = hertz / (hertz + 150) / (1 + hertz / random.uniform(300, 1200))
    for (low, high), bandwidth in zip(_FORMANT_RANGES, _BANDWIDTHS, strict=True):
        formant = (low + (high - low) * (0.5 + 0.35 * _wandering(frames, 9, random)).clip(0, 1)) * (1 + 0.3 * height)
        tract = tract * (1 + 5 / (1 + ((hertz - formant[:, None]) / bandwidth * 1.5) ** 2))
    tract = tract * (hertz > 60) / (1 + (hertz / 2500) ** 2)
    # Above 0 a syllable sounds, and well below it a consonant hisses.
    opening = _wandering(frames, 8, random)[:, None] + 0.5
    hiss = 0.25 * (hertz / 4000) ** 2 / (1 + (hertz / 4000) ** 3) * (-0.3 - opening).clip(0, 0.5)
    speaking = (2 * _wandering(frames, 40, random)[:, None] + 2.5).clip(0, 1)
    samples = _waveform(((voiced + 0.1 * breath) * tract * opening.clip(min=0) + breath * hiss) * speaking)
    return (samples / samples.std()).astype(np.float32)


def _wandering(length: int, step: float, random: np.random.Generator) -> np.ndarray:
    """Straight lines between normal draws that lie `step` apart."""
    draws = random.standard_normal(int(length / step) + 2)
    return np.interp(np.arange(length) / step, np.arange(len(draws)), draws)


def _spectra(samples: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(samples, 4 * _HOP)[::_HOP]
    return scipy.fft.rfft(frames * np.hanning(4 * _HOP))


def _waveform(spectra: np.ndarray) -> np.ndarray:
    """Undoes `_spectra`, up to a constant factor."""
    quarters = (scipy.fft.irfft(spectra) * np.hanning(4 * _HOP)).reshape(-1, 4, _HOP)
    return np.sum([np.roll(quarters[:, number], number, axis=0) for number in range(4)], axis=0).ravel()
