"""From decoded audio to the samples that features are made from."""

import numpy as np
import soxr

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import AudioConfig


def preprocess(audio: Audio, config: AudioConfig) -> np.ndarray:
    if audio.rate == config.sample_rate:
        return audio.samples
    return soxr.resample(audio.samples, audio.rate, config.sample_rate)
