"""Finds the speech in a recording, with Silero's voice activity detector and without torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speaker_trainers.arrays import as_float, length, namespace
from speaker_trainers.audio.pieces import in_pieces, resample
from speaker_trainers.onnx_runtime import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# The detector reads frames of 32 ms, each with the end of the one before, and carries a state between calls.
_MODEL_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
DETECTOR_RATE, FRAME, CONTEXT = 16_000, 512, 64
STATE_SHAPE = (1, 1, 128)
_FRAMES_AT_ONCE = 512
FRAME_SECONDS = FRAME / DETECTOR_RATE

# The detector is given the audio at a level where its loudest quarter of a second has this deviation. Neither a click
# nor any amount of silence changes that level.
_LOUD_FRAMES, _LOUD_DEVIATION = 8, 0.15

# A run of frames above the first probability may be speech if it lasts, and reaches the second.
_POSSIBLE, _LIKELY = 0.3, 0.6
_FEWEST_FRAMES = 6
# Engines and melodies reach that now and then. So as many frames of it, or of a run near it, must reach this one.
_SURE, _NEAR_SECONDS = 0.75, 3.0
# Pauses up to this long are part of speech, and a margin keeps the weak sounds at its edges.
_LONGEST_PAUSE_SECONDS = 0.5
_MARGIN_SECONDS = 0.1
# Of the level of the loudest quarter of a second: 24 dB below it.
_QUIETEST_SOUND = 1 / 16

_OWN_DETECTOR: "ContextVar[InferenceSession | None]" = ContextVar("own detector", default=None)


@dataclass(frozen=True)
class Speech:
    """Where a recording has speech. It is the same whatever the recording's gain and offset."""

    # [stretches, 2]: the start and end of each, in seconds. They are in order and do not touch.
    stretches: np.ndarray
    # The highest probability of speech in any frame.
    peak: float

    @classmethod
    def throughout(cls, seconds: float) -> "Speech":
        """All of a recording, taken for speech on other grounds than the detector's."""
        return cls(np.array([[0.0, seconds]]), 1.0)

    @property
    def seconds(self) -> float:
        """0 where there is no speech."""
        return float(np.sum(self.stretches[:, 1] - self.stretches[:, 0]))


def find_speech(samples: np.ndarray, rate: int) -> Speech:
    """In finite mono samples of any length. `Audio.speech` remembers the answer."""
    return speech_of(speech_probabilities(samples, rate), len(samples) / rate)


def find_sound(samples: np.ndarray, rate: int) -> Speech:
    """Where a recording is not far below its loudest, for voices that the detector cannot judge."""
    if len(samples) < FRAME_SECONDS * rate + 1:
        return Speech.throughout(len(samples) / rate)
    sound = speech_of(sounding_frames(samples, rate), len(samples) / rate)
    return sound if sound.seconds else Speech.throughout(len(samples) / rate)


def sounding_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """1 or 0 for each frame of `FRAME_SECONDS`, of which there must be one."""
    xp, levels = namespace(samples), _frame_levels(samples, round(FRAME_SECONDS * rate))
    is_sound = levels > _QUIETEST_SOUND * xp.min(xp.sort(levels)[-_LOUD_FRAMES:])
    # A syllable alone is shorter than the shortest run that counts, so its neighbours count too.
    is_beside_sound = xp.concat([is_sound[:1], is_sound[:-1]]) | xp.concat([is_sound[1:], is_sound[-1:]])
    return as_float(is_sound | is_beside_sound)


def speech_probabilities(samples: np.ndarray, rate: int) -> np.ndarray:
    """For each frame of `FRAME_SECONDS`, how likely it is to be speech."""
    hidden = cell = np.zeros(STATE_SHAPE, np.float32)
    detector, probabilities = _OWN_DETECTOR.get() or _installed_detector(), [np.empty(0, np.float32)]
    for frames in _frames(samples, rate):
        for first in range(0, len(frames), _FRAMES_AT_ONCE):
            block = np.ascontiguousarray(frames[first : first + _FRAMES_AT_ONCE])
            found, hidden, cell = detector.run(["speech_probs", "hn", "cn"], {"input": block, "h": hidden, "c": cell})
            probabilities.append(found.ravel())
    return np.concatenate(probabilities)


def speech_of(probabilities: np.ndarray, seconds: float) -> Speech:
    """From the frames' probabilities, for a recording of this length."""
    return Speech(stretches_of(probabilities, seconds), float(probabilities.max(initial=0)))


def stretches_of(probabilities: np.ndarray, seconds: float) -> np.ndarray:
    """Export runs this too: see `speaker_trainers.arrays`."""
    xp, never = namespace(probabilities), np.array([np.inf])
    first, last = _runs(probabilities >= _POSSIBLE)
    is_sure = _count_within(probabilities >= _SURE, first, last) >= _FEWEST_FRAMES
    is_likely = (last - first >= _FEWEST_FRAMES) & (_count_within(probabilities >= _LIKELY, first, last) > 0)
    first, last, sure_so_far = as_float(first), as_float(last), xp.cumulative_sum(xp.astype(is_sure, xp.int64))
    sure_before = xp.take(xp.concat([xp.asarray(-never), last[is_sure]]), sure_so_far)
    sure_after = xp.take(xp.concat([first[is_sure], xp.asarray(never)]), sure_so_far)
    reach = round(_NEAR_SECONDS / FRAME_SECONDS)
    is_speech = is_likely & ((first - sure_before < reach) | (sure_after - last < reach))
    starts, ends = first[is_speech] * FRAME_SECONDS, last[is_speech] * FRAME_SECONDS
    # One pause more than there are runs: the first and the last are endless.
    is_long_pause = (
        xp.concat([starts, xp.asarray(never)]) - xp.concat([xp.asarray(-never), ends]) > _LONGEST_PAUSE_SECONDS
    )
    starts, ends = starts[is_long_pause[:-1]] - _MARGIN_SECONDS, ends[is_long_pause[1:]] + _MARGIN_SECONDS
    return xp.minimum(xp.maximum(xp.stack([starts, ends], axis=1), 0.0), seconds)


def _runs(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of each run of true flags, and the one after its last."""
    xp = namespace(flags)
    numbers, zero = xp.astype(flags, xp.int64), xp.zeros(1, dtype=xp.int64)
    changes = xp.concat([numbers, zero]) - xp.concat([zero, numbers])
    places = xp.arange(length(changes))
    return places[changes > 0], places[changes < 0]


def _count_within(flags: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    xp = namespace(flags)
    totals = xp.cumulative_sum(xp.concat([xp.zeros(1, dtype=xp.int64), xp.astype(flags, xp.int64)]))
    return xp.take(totals, last) - xp.take(totals, first)


def _frames(samples: np.ndarray, rate: int) -> Iterator[np.ndarray]:
    """[frames, context and frame] for each piece of the recording, at the detector's rate and level."""
    left_over = np.zeros(CONTEXT, np.float32)
    samples = resample(samples, rate, DETECTOR_RATE)
    left = len(samples)
    for piece in in_pieces(samples):
        left -= len(piece)
        ending = np.zeros(0 if left else FRAME - 1, np.float32)
        joined = np.concatenate(
            [left_over, levelled(piece) if len(piece) >= FRAME else np.zeros(len(piece), np.float32), ending]
        )
        count = (len(joined) - CONTEXT) // FRAME
        if count:
            yield np.lib.stride_tricks.sliding_window_view(joined, CONTEXT + FRAME)[::FRAME]
        left_over = joined[count * FRAME :]


def levelled(samples: np.ndarray) -> np.ndarray:
    """At the level that the detector is given, for a frame or more of samples."""
    xp = namespace(samples)
    centred = samples - xp.mean(as_float(samples))
    loudest = xp.sort(_frame_levels(centred, FRAME))[-_LOUD_FRAMES:]
    level = xp.where(xp.min(loudest) > 0, xp.min(loudest), xp.max(loudest))
    return xp.astype(xp.clip(centred * (_LOUD_DEVIATION / xp.where(level > 0, level, 1.0)), -1.0, 1.0), xp.float32)


def _frame_levels(samples: np.ndarray, width: int) -> np.ndarray:
    xp = namespace(samples)
    return xp.std(xp.reshape(samples[: length(samples) // width * width], (-1, width)), axis=1)


@contextmanager
def detecting_with(detector: "InferenceSession | None") -> Iterator[None]:
    """Within the block, speech is found by an exported model's own detector. None stands for the installed one."""
    token = _OWN_DETECTOR.set(detector)
    try:
        yield
    finally:
        _OWN_DETECTOR.reset(token)


def detector_file() -> bytes:
    # Importing the package itself would import torch.
    return Path(str(distribution("silero-vad").locate_file(_MODEL_FILE))).read_bytes()


def detector_licence() -> str:
    return distribution("silero-vad").read_text("licenses/LICENSE") or ""


@cache
def _installed_detector() -> "InferenceSession":
    return open_session(detector_file())
