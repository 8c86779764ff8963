"""Altered copies of a clip. The same clip always gives the same copy, so copies can be cached."""

import numpy as np
import soxr
import xxhash

from speaker_trainers.config import Alteration

# Short enough for speech, and for the shortest clip at the lowest sample rate.
_VOCODER_FFT_SIZE = 512


def alter(samples: np.ndarray, rate: int, alteration: Alteration) -> np.ndarray:
    amount = alteration.amount
    match alteration.kind:
        case "speed":
            return soxr.resample(samples, rate * amount, rate)
        case "pitch":
            from librosa.effects import pitch_shift  # Takes a second to import.

            return pitch_shift(samples, sr=rate, n_steps=amount, n_fft=_VOCODER_FFT_SIZE)
        case "stretch":
            from librosa.effects import time_stretch

            return time_stretch(samples, rate=amount, n_fft=_VOCODER_FFT_SIZE)
        case "noise":
            random = np.random.default_rng(xxhash.xxh3_64_intdigest(samples.tobytes()))
            return samples + random.standard_normal(len(samples), np.float32) * samples.std() * 10 ** (-amount / 20)
    raise ValueError(f"{alteration.kind} is a view, which is made of the whole clip by make_view")
