"""From decoded audio to the samples that features are made from, a piece at a time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from speaker_trainers.audio.alterations import alter
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.pieces import collect, in_pieces, resample
from speaker_trainers.audio.speech import Speech
from speaker_trainers.audio.views import make_view
from speaker_trainers.config import Alteration, AudioConfig

_LOW_PASS_ORDER = 10
# The deviation that `normalize_level` gives: -26 dB of full scale, the usual level of recorded speech.
LEVEL = 0.05
# A quiet recording's rounding errors grow with it, and log spectra show them wherever there is no other sound. Noise
# this far below the speech covers them, and digital silence and the empty band of a telephone recording too.
_FLOOR_DB = -40
_FLOOR_SAMPLES = 64_000
# Speech is cut at multiples of the features' hops. Where the detector moves an edge, the other frames then stay as
# they were, and so does the noise under them.
GRID_SECONDS = 0.02


def preprocess(audio: Audio, config: AudioConfig, alteration: Alteration | None = None) -> np.ndarray:
    """The clip, or a view or altered copy of it, through the front end. Training and prediction both call this."""
    rate = config.sample_rate
    if alteration and alteration.is_view:
        # A view is treated as a recording of its own, so it meets the speech detector as a real one would.
        audio, alteration = make_view(audio, _speech_or_all(audio), alteration.kind, rate), None
    if config.speech_only or config.normalize_level:
        samples = collect(_heard(audio, config))
    else:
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
        samples = collect(low_passed(samples, config.low_pass_hz, rate))
    if config.normalize_energy:
        mean, deviation = _mean_and_deviation(samples)
        samples = collect((piece - mean) / (deviation or 1.0) for piece in in_pieces(samples))
    if samples.dtype != np.float32:
        samples = collect(piece.astype(np.float32) for piece in in_pieces(samples))
    return samples


def _speech_or_all(audio: Audio) -> Speech:
    """A corpus vouches for its clips, and prediction has refused one without speech before it gets here."""
    return audio.speech if audio.speech.seconds else Speech.throughout(audio.seconds)


def _heard(audio: Audio, config: AudioConfig) -> Iterator[np.ndarray]:
    """Pieces of the clip at the config's rate, after `speech_only` and `normalize_level`."""
    rate = config.sample_rate
    speech = _speech_or_all(audio) if config.speech_only else Speech.throughout(audio.seconds)
    starts = np.floor(speech.stretches[:, 0] / GRID_SECONDS) * GRID_SECONDS
    ends = np.ceil(speech.stretches[:, 1] / GRID_SECONDS) * GRID_SECONDS
    samples = audio.at_rate(rate)
    firsts, lasts = (np.round(times * rate).astype(int).tolist() for times in (starts, ends))
    parts = [samples[first:last] for first, last in zip(firsts, lasts, strict=True)]
    if not config.normalize_level:
        yield from (piece for part in parts for piece in in_pieces(part))
        return
    mean, deviation = _mean_and_deviation(*parts)
    for place, part in zip(firsts, parts, strict=True):
        for piece in in_pieces(part):
            floor = np.resize(np.roll(noise_floor(), -place), len(piece))
            yield (piece - mean) * (LEVEL / (deviation or 1.0)) + floor
            place += len(piece)


@cache
def noise_floor() -> np.ndarray:
    """Always the same. NumPy promises that of its legacy generator alone, and stored models rely on it."""
    noise = np.random.RandomState(0).standard_normal(_FLOOR_SAMPLES)
    return (noise * LEVEL * 10 ** (_FLOOR_DB / 20)).astype(np.float32)


def _emphasized(samples: np.ndarray, amount: float) -> Iterator[np.ndarray]:
    before = np.zeros(1, samples.dtype)
    for piece in in_pieces(samples):
        yield piece - amount * np.concatenate([before, piece[:-1]])
        before = piece[-1:]


def low_passed(samples: np.ndarray, hertz: int, rate: int) -> Iterator[np.ndarray]:
    import scipy.signal  # Slow to import, and most trials do without.

    sections = scipy.signal.butter(_LOW_PASS_ORDER, hertz, fs=rate, output="sos")
    state = np.zeros((len(sections), 2))
    for piece in in_pieces(samples):
        filtered, state = scipy.signal.sosfilt(sections, piece, zi=state)
        yield filtered


def _mean_and_deviation(*parts: np.ndarray) -> tuple[np.floating, np.floating]:
    """Of the parts together."""
    total, kind = sum(map(len, parts)), parts[0].dtype.type
    by_piece = [(len(piece) / total, piece.mean(), piece.var()) for part in parts for piece in in_pieces(part)]
    shares, means, variances = np.array(by_piece).T
    mean = shares @ means
    variance = shares @ (variances + (means - mean) ** 2)
    return kind(mean), kind(np.sqrt(variance))
