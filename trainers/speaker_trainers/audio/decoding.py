"""Audio files to mono samples. The format is told by content, since TIMIT's `.WAV` files are not WAV.

UnusableAudio is raised only for a fault of the content. Whatever may pass is an OSError or a MemoryError.
"""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from speaker_trainers.audio.channels import Mixer
from speaker_trainers.audio.faults import NoSound, UnusableAudio
from speaker_trainers.audio.headers import check_stated_size, read_first_bytes
from speaker_trainers.audio.pieces import collect, in_pieces, resample_about_mean
from speaker_trainers.audio.sndfile import open_with_sndfile
from speaker_trainers.audio.source import SourceFile, Track, open_source
from speaker_trainers.audio.speech import DETECTOR_RATE, Speech, find_speech

LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000
MOST_CHANNELS = 64
SHORTEST_SECONDS = 0.1
LONGEST_HOURS = 6
# About three steps of 16-bit audio: dither, and nothing else, lies below it.
SILENCE_PEAK = 1e-4
# Segment times are rounded by the tools that write them; Kaldi allows the same overshoot.
_OVERSHOOT_SECONDS = 0.5


@dataclass(frozen=True)
class Audio:
    """Mono float32 samples. Those of a long clip lie in a temporary file, so go through them with `in_pieces`."""

    samples: np.ndarray
    rate: int
    _resampled: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    @cached_property
    def speech(self) -> Speech:
        """Found on first use, so that a clip is examined once however many features and models read it."""
        return find_speech(self.at_rate(DETECTOR_RATE), DETECTOR_RATE)

    def at_rate(self, rate: int) -> np.ndarray:
        """The samples at another rate, made once for the detector and the front end."""
        if rate not in self._resampled:
            self._resampled[rate] = resample_about_mean(self.samples, self.rate, rate)
        return self._resampled[rate]

    def only(self, stretches: np.ndarray) -> "Audio":
        """These [stretches, 2] of speech end to end, given in seconds. The detector does not examine them again."""
        bounds = (stretches * self.rate).round().astype(int)
        joined = Audio(np.concatenate([self.samples[start:end] for start, end in bounds]), self.rate)
        vars(joined)["speech"] = Speech.throughout(joined.seconds)
        return joined

    def digest(self) -> str:
        state = xxhash.xxh3_128()
        for piece in in_pieces(self.samples):
            state.update(np.ascontiguousarray(piece).data)
        return state.hexdigest()

    def require_sound(self) -> None:
        if len(self.samples) < SHORTEST_SECONDS * self.rate:
            raise NoSound(f"empty (under {SHORTEST_SECONDS} s)")
        extremes = [float(end) for piece in in_pieces(self.samples) for end in (piece.min(), piece.max())]
        if not all(map(math.isfinite, extremes)):
            raise UnusableAudio("non-finite samples")
        if max(extremes) - min(extremes) < 2 * SILENCE_PEAK:
            raise NoSound("silent")


def decode(
    source: Path | bytes,
    *,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
    may_end_early: bool = False,
) -> Audio:
    """Decode `start` to `end` seconds of one `channel`, counted from 0, or of all mixed down."""
    start = start or 0.0
    with open_track(source, start) as track:
        if track.seconds is not None:
            _require_short_enough((track.seconds if end is None else min(end, track.seconds)) - start)
        blocks = _mono_blocks(track, start, end, channel, may_end_early)
        audio = Audio(collect(_up_to_the_limit(blocks, track.rate)), track.rate)
    audio.require_sound()
    return audio


def decode_windows(
    source: Path | bytes,
    seconds: float,
    *,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
) -> Iterator[Audio]:
    """A recording of any length in one pass, as at least one window. Windows may be silent, and the last is shorter."""
    start = start or 0.0
    with open_track(source, start) as track:
        size = round(seconds * track.rate)
        waiting, count = [np.empty(0, np.float32)], 0
        for block in _mono_blocks(track, start, end, channel, may_end_early=False):
            waiting.append(block)
            count += len(block)
            while count > size:
                samples = np.concatenate(waiting)
                # Before the window is used, so that its blocks are not held beside it.
                waiting, count = [samples[size:].copy()], count - size
                yield Audio(samples[:size], track.rate)
        yield Audio(np.concatenate(waiting), track.rate)


def sample_rate(source: Path | bytes) -> int:
    with open_track(source, 0.0) as track:
        return track.rate


def channel_count(source: Path | bytes) -> int:
    with open_track(source, 0.0) as track:
        return track.channels


def is_decodable(path: Path) -> bool:
    """Whether a file begins with sound, or silence, in a format that is read."""
    try:
        with open_track(path, 0.0) as track:
            return sum(map(len, track.blocks(0.0, SHORTEST_SECONDS))) > 0
    except UnusableAudio:
        return False


@contextmanager
def open_track(source: Path | bytes, start: float) -> Iterator[Track]:
    """The sound of a file with all its channels, to be read from `start` seconds on."""
    with open_source(source) as file, closing(_track_in(file, start)) as track:
        if not LOWEST_RATE <= track.rate <= HIGHEST_RATE:
            raise UnusableAudio(f"sample rate outside {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz")
        if track.channels > MOST_CHANNELS:
            raise UnusableAudio(f"over {MOST_CHANNELS} channels")
        yield track


def _track_in(file: SourceFile, start: float) -> Track:
    first_bytes = read_first_bytes(file)
    check_stated_size(file, first_bytes)
    if track := open_with_sndfile(file, first_bytes, start):
        return track
    from speaker_trainers.audio.ffmpeg import FfmpegTrack  # A corpus of WAV files is spared the import.

    return FfmpegTrack(file)


def _mono_blocks(
    track: Track, start: float, end: float | None, channel: int | None, may_end_early: bool
) -> Iterator[np.ndarray]:
    mixer, count = Mixer(track.rate), 0
    for block in track.blocks(start, end):
        if channel is not None and not 0 <= channel < block.shape[1]:
            raise UnusableAudio(f"no channel {channel}")
        samples = mixer.mix(block) if channel is None else block[:, channel]
        count += len(samples)
        yield samples
    if end is not None and not may_end_early and count / track.rate < end - start - _OVERSHOOT_SECONDS:
        raise UnusableAudio("truncated (the segment runs past the end of the recording)")


def _up_to_the_limit(blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """For files that state no length, or a wrong one. Yields at least one block."""
    count = 0
    for block in blocks:
        count += len(block)
        _require_short_enough(count / rate)
        yield block
    if not count:
        yield np.empty(0, np.float32)


def _require_short_enough(seconds: float) -> None:
    if seconds > LONGEST_HOURS * 3600:
        raise UnusableAudio(f"longer than {LONGEST_HOURS} hours (list it as segments)")
