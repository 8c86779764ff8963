"""From decoded audio to the samples that features are made from, a piece at a time."""

from collections.abc import Iterator

import numpy as np

from speaker_trainers.audio.alterations import alter
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.pieces import collect, in_pieces, resample
from speaker_trainers.config import Alteration, AudioConfig

_LOW_PASS_ORDER = 10


def preprocess(audio: Audio, config: AudioConfig, alteration: Alteration | None = None) -> np.ndarray:
    rate = config.sample_rate
    samples = resample(audio.samples, audio.rate, rate)
    if alteration:
        samples = collect(alter(piece, rate, alteration) for piece in in_pieces(samples))
    if config.silence_threshold:
        mean, deviation = _mean_and_deviation(samples)
        least = config.silence_threshold * deviation
        samples = collect(piece[np.abs(piece - mean) >= least] for piece in in_pieces(samples))
    if config.pre_emphasis:
        samples = collect(_emphasized(samples, config.pre_emphasis))
    if config.low_pass_hz:
        samples = collect(_low_passed(samples, config.low_pass_hz, rate))
    if config.normalize_energy:
        mean, deviation = _mean_and_deviation(samples)
        samples = collect((piece - mean) / (deviation or 1.0) for piece in in_pieces(samples))
    if samples.dtype != np.float32:
        samples = collect(piece.astype(np.float32) for piece in in_pieces(samples))
    return samples


def _emphasized(samples: np.ndarray, amount: float) -> Iterator[np.ndarray]:
    before = np.zeros(1, samples.dtype)
    for piece in in_pieces(samples):
        yield piece - amount * np.concatenate([before, piece[:-1]])
        before = piece[-1:]


def _low_passed(samples: np.ndarray, hertz: int, rate: int) -> Iterator[np.ndarray]:
    import scipy.signal  # Slow to import, and most trials do without.

    sections = scipy.signal.butter(_LOW_PASS_ORDER, hertz, fs=rate, output="sos")
    state = np.zeros((len(sections), 2))
    for piece in in_pieces(samples):
        filtered, state = scipy.signal.sosfilt(sections, piece, zi=state)
        yield filtered


def _mean_and_deviation(samples: np.ndarray) -> tuple[np.floating, np.floating]:
    by_piece = [(len(piece) / len(samples), piece.mean(), piece.var()) for piece in in_pieces(samples)]
    shares, means, variances = np.array(by_piece).T
    mean = shares @ means
    variance = shares @ (variances + (means - mean) ** 2)
    return samples.dtype.type(mean), samples.dtype.type(np.sqrt(variance))
