"""From decoded audio to the samples that features are made from."""

import numpy as np
import soxr

from speaker_trainers.audio.alterations import alter
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import Alteration, AudioConfig

_LOW_PASS_ORDER = 10


def preprocess(audio: Audio, config: AudioConfig, alteration: Alteration | None = None) -> np.ndarray:
    samples, rate = audio.samples, config.sample_rate
    if audio.rate != rate:
        samples = soxr.resample(samples, audio.rate, rate)
    if alteration:
        samples = alter(samples, rate, alteration)
    if config.silence_threshold:
        samples = samples[np.abs(samples - samples.mean()) >= config.silence_threshold * samples.std()]
    if config.pre_emphasis:
        samples = np.concatenate([samples[:1], samples[1:] - config.pre_emphasis * samples[:-1]])
    if config.low_pass_hz:
        import scipy.signal  # Slow to import, and most trials do without.

        sections = scipy.signal.butter(_LOW_PASS_ORDER, config.low_pass_hz, fs=rate, output="sos")
        samples = scipy.signal.sosfilt(sections, samples)
    if config.normalize_energy:
        samples = (samples - samples.mean()) / (samples.std() or 1.0)
    return samples.astype(np.float32, copy=False)
