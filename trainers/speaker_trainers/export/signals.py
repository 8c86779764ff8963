"""The waveform in the graph: its speech, its front end and its spectra."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import ndonnx as xp
import numpy as np
import onnx
from spox.opset.ai.onnx import v21 as op

from speaker_trainers.arrays import as_float, length
from speaker_trainers.audio import speech
from speaker_trainers.audio.pieces import resample
from speaker_trainers.audio.preprocessing import GRID_SECONDS, LEVEL, low_passed, noise_floor
from speaker_trainers.config import AudioConfig
from speaker_trainers.export.graph import Symbolic, call, convolve, gather, padded
from speaker_trainers.features.spectral import HOP_SECONDS, WINDOW_SECONDS, frame_count, hamming
from speaker_trainers.inference.exported import RATE

# A filter's response is cut where it stays below this share of its peak.
_NEGLIGIBLE = 1e-7
# More input samples than soxr's filters reach to either side.
_RESAMPLER_REACH = 2048


@dataclass(frozen=True)
class Clip:
    """The graph's input, with what the speech detector makes of it."""

    samples: Symbolic
    seconds: Symbolic
    # As in `Speech`.
    stretches: Symbolic
    peak: Symbolic

    @classmethod
    def of(cls, samples: Symbolic, detector: onnx.ModelProto) -> "Clip":
        seconds = as_float(length(samples)) / RATE
        levelled = speech.levelled(at_least(samples, speech.FRAME))
        starts = xp.arange((length(levelled) + speech.FRAME - 1) // speech.FRAME) * speech.FRAME
        places = starts[:, None] + np.arange(speech.CONTEXT + speech.FRAME)
        state = xp.zeros(speech.STATE_SHAPE, dtype=xp.float32)
        found, *_ = call(detector, gather(padded(levelled, speech.CONTEXT, speech.FRAME), places), state, state)
        probabilities = xp.reshape(found, (-1,))
        return cls(samples, seconds, speech.stretches_of(probabilities, seconds), xp.max(probabilities))

    @property
    def speech_seconds(self) -> Symbolic:
        return seconds_within(self.stretches)

    def or_whole(self, seconds: Symbolic) -> Symbolic:
        return xp.where(seconds > 0, seconds, self.seconds)


def seconds_within(stretches: Symbolic) -> Symbolic:
    return xp.sum(stretches[:, 1] - stretches[:, 0])


def at_least(samples: Symbolic, count: int) -> Symbolic:
    return padded(samples, 0, xp.maximum(count - length(samples), 0))


def preprocessed(clip: Clip, config: AudioConfig) -> Symbolic:
    """What `audio.preprocessing.preprocess` gives."""
    rate = config.sample_rate
    is_cleaned = config.speech_only or config.normalize_level
    samples = _heard(clip, config) if is_cleaned else _resampled(clip.samples, rate)
    if config.silence_threshold:
        mean, deviation = _mean_and_deviation(samples)
        samples = samples[xp.abs(samples - mean) >= config.silence_threshold * deviation]
    if config.pre_emphasis:
        samples = samples - config.pre_emphasis * padded(samples, 1, 0)[:-1]
    if config.low_pass_hz:
        (response,) = low_passed(np.eye(1, rate)[0], config.low_pass_hz, rate)
        response = response[: np.flatnonzero(np.abs(response) > _NEGLIGIBLE * np.abs(response).max())[-1] + 1]
        samples = convolve(padded(samples, len(response) - 1, 0), response[None, ::-1])[:, 0]
    if config.normalize_energy:
        mean, deviation = _mean_and_deviation(samples)
        samples = (samples - mean) / xp.where(deviation > 0, deviation, 1.0)
    return samples


def _heard(clip: Clip, config: AudioConfig) -> Symbolic:
    rate, samples = config.sample_rate, clip.samples
    if rate != RATE:
        offset, _ = _mean_and_deviation(samples)
        samples = _resampled(samples - offset, rate) + offset
    places = xp.arange(length(samples))
    if config.speech_only:
        firsts = xp.round(xp.floor(clip.stretches[:, 0] / GRID_SECONDS) * GRID_SECONDS * rate)
        lasts = xp.round(xp.ceil(clip.stretches[:, 1] / GRID_SECONDS) * GRID_SECONDS * rate)
        is_speech = xp.cumulative_sum(_marks(firsts, places) - _marks(lasts, places)) > 0
        is_kept = is_speech | (length(firsts) == 0)
        samples, places = samples[is_kept], places[is_kept]
    if config.normalize_level:
        mean, deviation = _mean_and_deviation(samples)
        floor = gather(noise_floor(), places % len(noise_floor()))
        samples = (samples - mean) * (LEVEL / xp.where(deviation > 0, deviation, 1.0)) + floor
    return samples


def _marks(marked: Symbolic, places: Symbolic) -> Symbolic:
    """1 at each of the marked places that exists, else 0."""
    marked = xp.astype(marked, xp.int64)
    marked = marked[marked < length(places)]
    zeros, ones = xp.zeros_like(places), xp.ones_like(marked)
    return xp.asarray(op.scatter_elements(zeros.unwrap_spox(), marked.unwrap_spox(), ones.unwrap_spox()))


def _mean_and_deviation(samples: Symbolic) -> tuple[Symbolic, Symbolic]:
    exact = as_float(samples)
    return xp.astype(xp.mean(exact), xp.float32), xp.astype(xp.std(exact), xp.float32)


def _resampled(samples: Symbolic, rate: int) -> Symbolic:
    if rate == RATE:
        return samples
    kernels, stride, before = _resampling_kernels(rate)
    blocks = convolve(padded(samples, before, kernels.shape[1] + stride), kernels, stride)
    return xp.reshape(blocks, (-1,))[: (2 * length(samples) * rate + RATE) // (2 * RATE)]


@cache
def _resampling_kernels(rate: int) -> tuple[np.ndarray, int, int]:
    """soxr's own filter, measured by giving it impulses: a kernel for each output sample of one period of the two
    rates, the input samples in that period, and how far the kernels reach back."""
    inputs, outputs = RATE // math.gcd(RATE, rate), rate // math.gcd(RATE, rate)
    reach = -(-_RESAMPLER_REACH // inputs)
    periods = 2 * reach + 1
    by_period = np.zeros((outputs, periods, inputs))
    for phase in range(inputs):
        response = resample(np.eye(1, periods * inputs, reach * inputs + phase)[0], RATE, rate)
        by_period[:, :, phase] = response.reshape(periods, outputs)[::-1].T
    kernels = by_period.reshape(outputs, -1)
    used = np.flatnonzero(np.abs(kernels).max(axis=0) > _NEGLIGIBLE * np.abs(kernels).max())
    return kernels[:, used[0] : used[-1] + 1], inputs, reach * inputs - int(used[0])


class SymbolicSignal:
    """Stands in for `features.spectral.Signal`, so that each feature's own function records itself."""

    def __init__(self, samples: Symbolic, rate: int) -> None:
        self.samples, self.rate = samples, rate
        self.power = cache(self._power)

    def from_power(self, compute: Callable[[Symbolic], Symbolic], fft_size: int, width: int | None = None) -> Symbolic:
        return compute(self.power(fft_size, width or int(self.rate * WINDOW_SECONDS)))

    def _power(self, fft_size: int, width: int) -> Symbolic:
        hop = int(self.rate * HOP_SECONDS)
        # In float64, because ONNX Runtime's own rounding would show in the quietest bins of a log spectrum.
        signal: Symbolic = as_float(padded(self.samples, (width + 1) // 2, fft_size))[None, :, None]
        window = np.pad(hamming(width), (0, fft_size - width)).astype(float)
        pairs = xp.asarray(op.stft(signal.unwrap_spox(), op.const(hop), op.const(window), op.const(fft_size)))
        power = xp.sum(xp.square(xp.reshape(pairs, (-1, fft_size // 2 + 1, 2))), axis=2)
        return xp.astype(power[: frame_count(length(self.samples), self.rate), :], xp.float32)
