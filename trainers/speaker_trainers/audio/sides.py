"""Tells the sides of a call from channels that carry the same sound, by how each channel's level rises and falls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from speaker_trainers.arrays import neighbourhoods
from speaker_trainers.audio.decoding import SILENCE_PEAK, Audio

_FRAME_SECONDS = 0.025
# Enough of a frame's samples to tell its level.
_SAMPLES_EXAMINED = 200
# A channel is active if its loudest frames, this many, stand this far above its quiet ones. Hiss and hum do not.
_LOUD_FRAMES, _LEAST_SWING = 8, 2.0
# Two channels carry the same sound if their levels correlate this well, with one delayed by up to so many frames.
_SAME_SOUND, _MOST_DELAY_FRAMES = 0.65, 8
# A recording that begins with this much of one sound, about as loud in each channel, is not examined further.
_OPENING_SECONDS, _ABOUT_AS_LOUD = 120.0, 2.0
# Where another side is this many times as loud, and this one's level follows it, this one holds only its crosstalk.
_CROSSTALK_RATIO, _FOLLOWS, _SMOOTHING_FRAMES = 2.0, 0.6, 12
_MOST_LEAK_DELAY_FRAMES = 4


@dataclass(frozen=True)
class Side:
    """A channel with a sound of its own."""

    channel: int
    # [stretches, 2], in seconds: where it holds only what leaked in from another side.
    crosstalk: np.ndarray

    def without_crosstalk(self, window: Audio, start: float) -> Audio:
        """`window` is the part of this channel from `start` seconds on."""
        samples = window.samples.copy()
        for first, last in ((self.crosstalk - start).clip(0, window.seconds) * window.rate).astype(int):
            if last > first:
                samples[first:last] = samples[first:last].mean()
        return Audio(samples, window.rate)


def find_sides(blocks: Iterable[np.ndarray], rate: int) -> list[Side]:
    """From consecutive [frames, channels] blocks. Empty unless two or more channels have different sounds."""
    width = round(_FRAME_SECONDS * rate)
    pieces: list[np.ndarray] = []
    is_in_opening = True
    for piece in _levels(blocks, width):
        pieces.append(piece)
        if is_in_opening and sum(map(len, pieces)) * _FRAME_SECONDS >= _OPENING_SECONDS:
            is_in_opening = False
            if _is_one_sound_throughout(np.concatenate(pieces)):
                return []
    if sum(map(len, pieces)) <= _LOUD_FRAMES + _MOST_DELAY_FRAMES:
        return []
    levels = np.concatenate(pieces)
    channels = _distinct_channels(levels)
    if len(channels) < 2:
        return []
    return [Side(channel, _crosstalk(levels, channel, channels) * width / rate) for channel in channels]


def _levels(blocks: Iterable[np.ndarray], width: int) -> Iterator[np.ndarray]:
    """[frames, channels]: the deviation of each `width` samples. It ends where the number of channels changes."""
    left_over = None
    for block in blocks:
        if left_over is not None and left_over.shape[1] != block.shape[1]:
            return
        joined = block if left_over is None else np.concatenate([left_over, block])
        count = len(joined) // width
        frames = joined[: count * width].reshape(count, width, block.shape[1])[:, :: max(width // _SAMPLES_EXAMINED, 1)]
        yield np.ascontiguousarray(frames.transpose(0, 2, 1)).std(axis=2).astype(float)
        left_over = joined[count * width :]


def _is_one_sound_throughout(levels: np.ndarray) -> bool:
    loud = _loud_levels(levels)
    return len(_distinct_channels(levels)) == 1 and loud.max() <= _ABOUT_AS_LOUD * loud.min()


def _loud_levels(levels: np.ndarray) -> np.ndarray:
    return np.asarray(np.sort(levels, axis=0)[-_LOUD_FRAMES])


def _distinct_channels(levels: np.ndarray) -> list[int]:
    """The active channels. Of those that carry the same sound, the loudest."""
    loud = _loud_levels(levels)
    is_active = loud > np.maximum(_LEAST_SWING * np.quantile(levels, 0.1, axis=0), SILENCE_PEAK)
    standard = (levels - levels.mean(axis=0)) / (levels.std(axis=0) + 1e-20)
    delayed = [standard[delay:].T @ standard[: len(levels) - delay] for delay in range(_MOST_DELAY_FRAMES + 1)]
    likeness = np.max(delayed, axis=0) / len(levels)
    is_same = np.maximum(likeness, likeness.T) >= _SAME_SOUND
    kept: list[int] = []
    for channel in np.argsort(-loud, kind="stable").tolist():
        if is_active[channel] and not is_same[channel, kept].any():
            kept.append(channel)
    return sorted(kept)


def _crosstalk(levels: np.ndarray, channel: int, sides: list[int]) -> np.ndarray:
    """[stretches, 2], in frames."""
    smooth = neighbourhoods(levels, _SMOOTHING_FRAMES).mean(axis=-1)
    ripples = (levels - smooth) / (smooth + 1e-9)
    is_crosstalk = np.zeros(len(levels), bool)
    for other in sides:
        is_drowned = smooth[:, other] > _CROSSTALK_RATIO * smooth[:, channel] + SILENCE_PEAK
        if is_drowned.sum() <= _SMOOTHING_FRAMES or not _follows(smooth[:, channel], smooth[:, other], is_drowned):
            continue
        # The smooth levels of two people who talk at once often agree by chance. A leak follows frame by frame too.
        delayed = (np.roll(ripples[:, other], delay) for delay in range(_MOST_LEAK_DELAY_FRAMES + 1))
        if any(_follows(ripples[:, channel], each, is_drowned) for each in delayed):
            is_crosstalk |= is_drowned
    return np.flatnonzero(np.diff(is_crosstalk, prepend=False, append=False)).reshape(-1, 2)


def _follows(own: np.ndarray, other: np.ndarray, where: np.ndarray) -> bool:
    own, other = own[where], other[where]
    return bool(own.std() and other.std() and np.corrcoef(own, other)[0, 1] >= _FOLLOWS)
