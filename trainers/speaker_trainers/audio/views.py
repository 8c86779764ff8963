"""Views of a clip: parts of it as they would sound in noise, in a crowd, in a room and over the telephone.

A view is made of its own clip and of generated sound alone, so nothing of one speaker reaches another's views. The
clip's samples seed every draw, so the same clip always gives the same view, which can therefore be cached.
"""

import io
from collections.abc import Callable

import numpy as np
import scipy.fft
import soundfile
import soxr
import xxhash

from speaker_trainers.audio.backgrounds import babble, coloured_noise, filtered, melody
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.speech import Speech

_SHORT_SECONDS = (1.0, 3.0)
# The other views take this share of the clip's speech, within these seconds. That bounds what they cost to prepare.
_SHARE_OF_SPEECH, _VIEW_SECONDS = (0.15, 0.45), (2.0, 8.0)
_NOISE_SNR_DB, _BABBLE_SNR_DB = (2.0, 20.0), (5.0, 18.0)
_REVERBERATION_SECONDS, _DIRECT_TO_REVERBERANT_DB = (0.2, 1.0), (-6.0, 6.0)
_TELEPHONE_RATE = 8_000
# As libsndfile names them, with how often each is drawn.
_CODECS = {"GSM610": 0.6, "ULAW": 0.2, "G721_32": 0.2}
_SEED_SAMPLES = 1 << 16


def make_view(audio: Audio, speech: Speech, name: str, rate: int) -> Audio:
    """The view of this name, at `rate`. `speech` says from where in the clip it may be cut."""
    sampled = audio.samples[:: len(audio.samples) // _SEED_SAMPLES + 1]
    random = np.random.default_rng(xxhash.xxh3_64_intdigest(name.encode() + sampled.tobytes()))
    if name == "short":
        seconds = float(np.exp(random.uniform(*np.log(_SHORT_SECONDS))))
    else:
        seconds = float(np.clip(random.uniform(*_SHARE_OF_SPEECH) * speech.seconds, *_VIEW_SECONDS))
    part = _cut(audio, speech, seconds, random)
    samples = soxr.resample(part - part.mean(), audio.rate, rate)
    if name != "short" and samples.any():
        samples = _DEGRADATIONS[name](samples / samples.std(), rate, random) * samples.std()
    return Audio(samples.astype(np.float32), rate)


def _cut(audio: Audio, speech: Speech, seconds: float, random: np.random.Generator) -> np.ndarray:
    """So many seconds of the speech, or all of it, from a random place and without its long pauses."""
    skip, pieces = random.uniform(0, max(speech.seconds - seconds, 0)), []
    for start, end in speech.stretches.tolist():
        first = min(start + skip, end)
        last = min(first + seconds, end)
        pieces.append(audio.samples[round(first * audio.rate) : round(last * audio.rate)])
        skip, seconds = skip - (first - start), seconds - (last - first)
    return np.concatenate(pieces)


def _in_noise(samples: np.ndarray, rate: int, random: np.random.Generator) -> np.ndarray:
    background = melody if random.random() < 0.2 else coloured_noise
    return _mixed(samples, background(len(samples), rate, random), random.uniform(*_NOISE_SNR_DB))


def _in_babble(samples: np.ndarray, rate: int, random: np.random.Generator) -> np.ndarray:
    return _mixed(samples, babble(len(samples), rate, random), random.uniform(*_BABBLE_SNR_DB))


def _in_a_room(samples: np.ndarray, rate: int, random: np.random.Generator) -> np.ndarray:
    """The response is the direct sound, then noise that decays by 60 dB, in most rooms sooner at high frequencies."""
    seconds = random.uniform(*_REVERBERATION_SECONDS)
    time = np.arange(round(seconds * rate)) / rate
    noise = random.standard_normal(len(time)) * (time > random.uniform(0.002, 0.02))
    low = filtered(noise, rate, lambda hertz: 1 / (1 + (hertz / 1500) ** 2))
    response = low * 10 ** (-3 * time / seconds) + (noise - low) * 10 ** (-3 * time / seconds * random.uniform(1, 2))
    response *= 10 ** (-random.uniform(*_DIRECT_TO_REVERBERANT_DB) / 20) / np.linalg.norm(response)
    response[0] = 1
    size = scipy.fft.next_fast_len(len(samples) + len(response), real=True)
    return scipy.fft.irfft(scipy.fft.rfft(samples, size) * scipy.fft.rfft(response, size), size)[: len(samples)]


def _by_telephone(samples: np.ndarray, rate: int, random: np.random.Generator) -> np.ndarray:
    """Narrow in band, at times overdriven, and through a real codec."""
    narrow = soxr.resample(samples, rate, _TELEPHONE_RATE)
    if random.random() < 0.7:
        low, high = random.uniform(150, 400), random.uniform(3000, 3800)
        narrow = filtered(
            narrow, _TELEPHONE_RATE, lambda hertz: ((1 + (low / hertz) ** 8) * (1 + (hertz / high) ** 24)) ** -0.5
        )
    peak = random.uniform(1, 4) if random.random() < 0.2 else random.uniform(0.1, 1)
    narrow = (narrow * peak / np.abs(narrow).max(initial=1e-9)).clip(-0.99, 0.99)
    file, codec = io.BytesIO(), str(random.choice(list(_CODECS), p=list(_CODECS.values())))
    soundfile.write(file, narrow, _TELEPHONE_RATE, subtype=codec, format="WAV")
    file.seek(0)
    # A codec pads its last block.
    decoded, _ = soundfile.read(file, frames=len(narrow))
    return soxr.resample(decoded, _TELEPHONE_RATE, rate)


def _mixed(samples: np.ndarray, background: np.ndarray, snr_db: float) -> np.ndarray:
    return samples + background * 10 ** (-snr_db / 20) / (background.std() or 1.0)


# Each is given samples with a deviation of 1.
_DEGRADATIONS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "noisy": _in_noise,
    "babble": _in_babble,
    "reverberant": _in_a_room,
    "telephone": _by_telephone,
}
