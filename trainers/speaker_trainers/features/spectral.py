"""Short-time spectra in NumPy, so that preparation need not import torch."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import scipy.fft

from speaker_trainers.arrays import namespace
from speaker_trainers.audio.pieces import collect, release
from speaker_trainers.config import Extraction

WINDOW_SECONDS = 0.025
HOP_SECONDS = 0.010
POWER_FLOOR = 1e-10
LARGEST_CACHED = float(np.finfo(np.float16).max)
_FRAMES_AT_ONCE = 128
# More than the two minutes that a model hears at a time.
_FRAMES_OF_A_PIECE = 12_800
_WEAKEST_FILTER = 0.25


def power_spectrogram(
    samples: np.ndarray, rate: int, fft_size: int, width: int | None = None, wanted: range | None = None
) -> np.ndarray:
    """[frames, fft_size / 2 + 1], from Hamming windows of `width` samples, or 25 ms, centred on each hop."""
    width, hop = width or int(rate * WINDOW_SECONDS), int(rate * HOP_SECONDS)
    wanted = wanted or _all_frames(samples, rate)
    first = wanted[0] * hop - (width + 1) // 2
    last = wanted[-1] * hop + width // 2
    padded = np.pad(samples[max(first, 0) : last], (max(-first, 0), max(last - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, width)[::hop]
    window = hamming(width)
    power = np.empty((len(frames), fft_size // 2 + 1), np.float32)
    windowed = np.zeros((min(len(frames), _FRAMES_AT_ONCE), fft_size), np.float32)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        part = frames[start : start + _FRAMES_AT_ONCE]
        np.multiply(part, window, out=windowed[: len(part), :width])
        pairs = scipy.fft.rfft(windowed[: len(part)]).view(np.float32)
        np.square(pairs, out=pairs)
        np.add(pairs[:, ::2], pairs[:, 1::2], out=power[start : start + len(part)])
    return power


def hamming(width: int) -> np.ndarray:
    return np.hamming(width + 1)[:-1].astype(np.float32)


def _all_frames(samples: np.ndarray, rate: int) -> range:
    return range(frame_count(len(samples), rate))


def frame_count(samples: int, rate: int) -> int:
    return samples // int(rate * HOP_SECONDS) + 1


def smallest_fft_size(rate: int) -> int:
    return 2 ** int(np.ceil(np.log2(rate * WINDOW_SECONDS)))


@cache
def mel_filters(rate: int, bins: int) -> tuple[int, np.ndarray]:
    """The smallest FFT size at which no filter is empty, and [frequencies, bins] triangles on the HTK scale."""
    edges = 700 * (10 ** (np.linspace(0, np.log10(1 + rate / 2 / 700), bins + 2)) - 1)
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    fft_size = smallest_fft_size(rate)
    while True:
        hertz = np.fft.rfftfreq(fft_size, 1 / rate)[:, None]
        filters = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clip(min=0)
        if filters.max(axis=0).min() >= _WEAKEST_FILTER:
            return fft_size, filters.astype(np.float32)
        fft_size *= 2


def decibels(power: np.ndarray) -> np.ndarray:
    xp = namespace(power)
    return 10 * xp.log10(xp.maximum(power, POWER_FLOOR))


class Signal:
    """One preprocessed clip, remembering the spectra that several features share."""

    def __init__(self, samples: np.ndarray, rate: int) -> None:
        self.samples, self.rate = samples, rate
        self.power = cache(partial(power_spectrogram, samples, rate))

    def from_power(
        self, compute: Callable[[np.ndarray], np.ndarray], fft_size: int, width: int | None = None
    ) -> np.ndarray:
        """What `compute` makes of the power spectrogram, frame by frame.

        A long clip goes through it in pieces, and the result is then float16, as it will be stored.
        """
        frames = _all_frames(self.samples, self.rate)
        if len(frames) <= _FRAMES_OF_A_PIECE:
            return compute(self.power(fft_size, width))

        def pieces() -> Iterator[np.ndarray]:
            for first in frames[::_FRAMES_OF_A_PIECE]:
                wanted = frames[first : first + _FRAMES_OF_A_PIECE]
                yield compute(power_spectrogram(self.samples, self.rate, fft_size, width, wanted)).astype(np.float16)
                release(self.samples)

        return collect(pieces())


def log_spectrogram(signal: Signal, extraction: Extraction) -> np.ndarray:
    return signal.from_power(decibels, smallest_fft_size(signal.rate))


def log_mel(signal: Signal, extraction: Extraction) -> np.ndarray:
    fft_size, filters = mel_filters(signal.rate, extraction.mel_bins)
    return signal.from_power(lambda power: decibels(power @ filters), fft_size)
