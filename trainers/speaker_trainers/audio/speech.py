"""Finds the speech in a recording, with Silero's voice activity detector and without torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speaker_trainers.audio.pieces import in_pieces, resample
from speaker_trainers.onnx_runtime import open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# The detector reads frames of 32 ms, each with the end of the one before, and carries a state between calls.
_MODEL_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
_RATE, _FRAME, _CONTEXT = 16_000, 512, 64
_STATE_SHAPE = (1, 1, 128)
_FRAMES_AT_ONCE = 512
FRAME_SECONDS = _FRAME / _RATE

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
    import scipy.ndimage  # Slow to import, and real voices do without.

    width = round(FRAME_SECONDS * rate)
    levels = samples[: len(samples) // width * width].reshape(-1, width).std(axis=1)
    is_sound = levels > _QUIETEST_SOUND * np.sort(levels)[-_LOUD_FRAMES:].min(initial=np.inf)
    # A syllable alone is shorter than the shortest run that counts.
    bridged = scipy.ndimage.binary_dilation(is_sound).astype(float)
    sound = speech_of(bridged, len(samples) / rate)
    return sound if sound.seconds else Speech.throughout(len(samples) / rate)


def speech_probabilities(samples: np.ndarray, rate: int) -> np.ndarray:
    """For each frame of `FRAME_SECONDS`, how likely it is to be speech."""
    hidden = cell = np.zeros(_STATE_SHAPE, np.float32)
    probabilities = [np.empty(0, np.float32)]
    for frames in _frames(samples, rate):
        for first in range(0, len(frames), _FRAMES_AT_ONCE):
            block = np.ascontiguousarray(frames[first : first + _FRAMES_AT_ONCE])
            found, hidden, cell = _detector().run(
                ["speech_probs", "hn", "cn"], {"input": block, "h": hidden, "c": cell}
            )
            probabilities.append(found.ravel())
    return np.concatenate(probabilities)


def speech_of(probabilities: np.ndarray, seconds: float) -> Speech:
    """From the frames' probabilities, for a recording of this length."""
    edges = np.flatnonzero(np.diff(probabilities >= _POSSIBLE, prepend=False, append=False)).reshape(-1, 2)
    runs = [(first, last) for first, last in edges.tolist() if last - first >= _FEWEST_FRAMES]
    is_near_sure_speech = np.zeros(len(probabilities), bool)
    reach = round(_NEAR_SECONDS / FRAME_SECONDS)
    for first, last in runs:
        if np.count_nonzero(probabilities[first:last] >= _SURE) >= _FEWEST_FRAMES:
            is_near_sure_speech[max(first - reach, 0) : last + reach] = True
    stretches: list[list[float]] = []
    for first, last in runs:
        if probabilities[first:last].max() < _LIKELY or not is_near_sure_speech[first:last].any():
            continue
        start, end = first * FRAME_SECONDS, last * FRAME_SECONDS
        if stretches and start - stretches[-1][1] <= _LONGEST_PAUSE_SECONDS:
            stretches[-1][1] = end
        else:
            stretches.append([start, end])
    widened = np.reshape(stretches, (-1, 2)) + np.array([-_MARGIN_SECONDS, _MARGIN_SECONDS])
    return Speech(widened.clip(0, seconds), float(probabilities.max(initial=0)))


def _frames(samples: np.ndarray, rate: int) -> Iterator[np.ndarray]:
    """[frames, context and frame] for each piece of the recording, at the detector's rate and level."""
    left_over = np.zeros(_CONTEXT, np.float32)
    samples = resample(samples, rate, _RATE)
    left = len(samples)
    for piece in in_pieces(samples):
        left -= len(piece)
        ending = np.zeros(0 if left else _FRAME - 1, np.float32)
        joined = np.concatenate([left_over, _levelled(piece), ending])
        count = (len(joined) - _CONTEXT) // _FRAME
        if count:
            yield np.lib.stride_tricks.sliding_window_view(joined, _CONTEXT + _FRAME)[::_FRAME]
        left_over = joined[count * _FRAME :]


def _levelled(samples: np.ndarray) -> np.ndarray:
    if len(samples) < _FRAME:
        return np.zeros(len(samples), np.float32)
    centred = samples - samples.mean(dtype=np.float64)
    deviations = np.sort(centred[: len(centred) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1))
    loud = deviations[-_LOUD_FRAMES:][0] or deviations[-1] or 1.0
    return (centred * (_LOUD_DEVIATION / loud)).clip(-1, 1).astype(np.float32)


@cache
def _detector() -> "InferenceSession":
    # Importing the package itself would import torch.
    return open_session(Path(str(distribution("silero-vad").locate_file(_MODEL_FILE))))
