"""The cached part of features. The cache and a registered model both get theirs from `extract`."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.features.spectral import decibels, mel_filters, power_spectrogram

# Part of every cache key: raise it when decoding or `extract` gives other numbers for the same settings.
EXTRACTION_VERSION = 1


class Signal:
    """One preprocessed clip, remembering the spectra that several features share."""

    def __init__(self, audio: Audio, config: AudioConfig) -> None:
        self.samples = preprocess(audio, config)
        self.rate = config.sample_rate
        self._spectra: dict[int, np.ndarray] = {}

    def power(self, fft_size: int) -> np.ndarray:
        if fft_size not in self._spectra:
            self._spectra[fft_size] = power_spectrogram(self.samples, self.rate, fft_size)
        return self._spectra[fft_size]


def _log_mel(signal: Signal, extraction: Extraction) -> np.ndarray:
    fft_size, filters = mel_filters(signal.rate, extraction.mel_bins)
    return decibels(signal.power(fft_size) @ filters)


EXTRACTORS: dict[str, Callable[[Signal, Extraction], np.ndarray]] = {"mel": _log_mel}


def identity(extraction: Extraction) -> dict[str, object]:
    """Everything besides the audio that decides the result."""
    return extraction.model_dump(mode="json")


def extract(audio: Audio, extractions: Sequence[Extraction]) -> list[np.ndarray]:
    """One float16 [frames, width] array per extraction."""
    signal = cache(lambda config: Signal(audio, config))
    return [EXTRACTORS[each.kind](signal(each.audio), each).astype(np.float16) for each in extractions]
