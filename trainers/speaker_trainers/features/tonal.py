"""Chroma, tonnetz and spectral contrast, by librosa, on the same frames as the Mel bins."""

import librosa
import numpy as np

from speaker_trainers.config import Extraction
from speaker_trainers.features.spectral import Signal

# librosa's default. A 25 ms window cannot tell semitones apart.
_WINDOW = 2048
_LOWEST_BAND_HZ, _MOST_BANDS = 200, 6


def chroma(signal: Signal, extraction: Extraction) -> np.ndarray:
    return signal.from_power(lambda power: _chroma(power, signal.rate).T, _WINDOW, _WINDOW)


def tonnetz(signal: Signal, extraction: Extraction) -> np.ndarray:
    def compute(power: np.ndarray) -> np.ndarray:
        return librosa.feature.tonnetz(chroma=_chroma(power, signal.rate)).T

    return signal.from_power(compute, _WINDOW, _WINDOW)


def contrast(signal: Signal, extraction: Extraction) -> np.ndarray:
    bands = min(_MOST_BANDS, int(np.log2(signal.rate / 2 / _LOWEST_BAND_HZ) + 0.9))

    def compute(power: np.ndarray) -> np.ndarray:
        magnitudes = np.sqrt(power).T
        return librosa.feature.spectral_contrast(S=magnitudes, sr=signal.rate, fmin=_LOWEST_BAND_HZ, n_bands=bands).T

    return signal.from_power(compute, _WINDOW, _WINDOW)


def _chroma(power: np.ndarray, rate: int) -> np.ndarray:
    # Speech has no tuning to estimate.
    return librosa.feature.chroma_stft(S=power.T, sr=rate, tuning=0.0)
