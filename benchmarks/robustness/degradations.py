"""Recording conditions to test on. They share no code or method with the views that models learn from.

Babble is real speech, a room is simulated by the image method, and GSM goes through ffmpeg's libgsm.
"""

import subprocess
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import signal

RATE = 16_000
Random = np.random.Generator

_SNR_DB, _TALKERS = 10, 6
_ROOM_TONE_DB = -35
_ROOMS, _REVERBERATION_SECONDS, _SPEED_OF_SOUND = 8, 0.6, 343.0


def mixed(speech: np.ndarray, background: np.ndarray) -> np.ndarray:
    return speech + background * speech.std() / background.std() * 10 ** (-_SNR_DB / 20)


def in_white_noise(speech: np.ndarray, random: Random) -> np.ndarray:
    return mixed(speech, random.standard_normal(len(speech)))


def in_babble(speech: np.ndarray, others: Sequence[np.ndarray], random: Random) -> np.ndarray:
    """`others` are clips of other speakers."""
    talkers = [others[number] for number in random.permutation(len(others))[:_TALKERS]]
    voices = [np.resize(np.roll(each, random.integers(len(each))), len(speech)) / each.std() for each in talkers]
    return mixed(speech, np.sum(voices, axis=0))


def amid_room_tone(speech: np.ndarray, random: Random) -> np.ndarray:
    """15 s before and after, of a ventilator's rumble with mains hum."""
    time = np.arange(30 * RATE) / RATE
    rumble = signal.lfilter([1], [1, -0.95], random.standard_normal(len(time)))
    tone = rumble / rumble.std() + 0.3 * np.sin(2 * np.pi * 100 * time)
    before, after = np.split(tone * speech.std() / tone.std() * 10 ** (_ROOM_TONE_DB / 20), 2)
    return np.concatenate([before, speech, after])


def middle_two_seconds(speech: np.ndarray) -> np.ndarray:
    return speech[max(len(speech) // 2 - RATE, 0) :][: 2 * RATE]


def in_a_room(speech: np.ndarray, random: Random) -> np.ndarray:
    heard = signal.fftconvolve(speech, _room_response(int(random.integers(_ROOMS))))[: len(speech)]
    return heard * speech.std() / heard.std()


@cache
def _room_response(seed: int) -> np.ndarray:
    """Of a box with the speaker 1 to 2 m from the microphone. Its walls absorb as Eyring's formula asks."""
    random = np.random.default_rng(seed)
    size = random.uniform([5, 5, 2.6], [9, 7, 3.5])
    microphone, angle = size * random.uniform(0.45, 0.55, 3), random.uniform(0, 2 * np.pi)
    speaker = microphone + random.uniform(1, 2) * np.array([np.cos(angle), np.sin(angle), 0])
    surface = 2 * size @ np.roll(size, 1)
    reflection = np.exp(-0.161 * size.prod() / (2 * surface * _REVERBERATION_SECONDS))
    reach = _SPEED_OF_SOUND * _REVERBERATION_SECONDS
    offsets, bounces = [], []
    for length, source, listener in zip(size, speaker, microphone, strict=True):
        mirrors = np.arange(-int(reach / length), int(reach / length) + 1)
        offsets.append(mirrors * length + np.where(mirrors % 2, length - source, source) - listener)
        bounces.append(np.abs(mirrors))
    distances = np.sqrt(sum(each**2 for each in np.ix_(*offsets)))
    gains, is_heard = reflection ** sum(np.ix_(*bounces)) / distances, distances < reach
    delays = ((distances - distances.min()) / _SPEED_OF_SOUND * RATE).round().astype(int)
    response = np.bincount(delays[is_heard], gains[is_heard])
    # All the images are positive, which builds up an offset that no real room has.
    return signal.sosfilt(signal.butter(2, 100, "highpass", fs=RATE, output="sos"), response)


def over_gsm(speech: np.ndarray) -> np.ndarray:
    """The telephone band, then GSM 06.10 at 13 kbit/s."""
    raw = ["-f", "f32le", "-ac", "1", "-ar", str(RATE)]
    to_gsm = ["-af", "highpass=300,highpass=300,lowpass=3400", "-ar", "8000", "-c:a", "libgsm", "-f", "gsm"]
    coded = _ffmpeg(raw, to_gsm, speech.astype("<f4").tobytes())
    return np.frombuffer(_ffmpeg(["-f", "gsm"], raw, coded), "<f4")


def _ffmpeg(given: list[str], wanted: list[str], content: bytes) -> bytes:
    command = ["ffmpeg", "-loglevel", "error", *given, "-i", "pipe:", *wanted, "pipe:"]
    return subprocess.run(command, input=content, stdout=subprocess.PIPE, check=True).stdout
