"""One unit of preparation: decode some clips once each, and write every shard that lacks them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from speaker_platform.errors import PlatformError
from speaker_platform.files import digest, signature
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import Table
from speaker_trainers.audio.decoding import UnusableAudio, decode
from speaker_trainers.config import Extraction
from speaker_trainers.errors import UserPartError
from speaker_trainers.features.embeddings import is_embedding_file, read_embedding
from speaker_trainers.features.encoder_inputs import EncoderInput, EncoderSettings
from speaker_trainers.features.extraction import begin_extraction, preprocess_for

# Features and waveforms are passed on when they reach these sizes, so long recordings do not pile up in memory.
_MOST_FEATURE_BYTES = 256 << 20
_MOST_WAVEFORM_BYTES = 64 << 20
# Every layer's frames are many times the size of their waveform, so they are made for less of it at a time.
_WAVEFORM_BYTES_FOR_FRAMES = 16 << 20


@dataclass(frozen=True)
class Clip:
    """A stretch of a file, and what the cache lacks of it."""

    key: str
    start: float | None
    end: float | None
    channel: int | None
    is_checked: bool
    missing: tuple[Extraction, ...]


class Check(NamedTuple):
    """What reading a clip showed. A row of the cache's table of checks."""

    key: str
    # A digest of the samples, or of the embedding.
    sound: str = ""
    seconds: float = 0.0
    problem: str = ""
    # How many values an embedding has. 0 for audio.
    width: int = 0


class Done(NamedTuple):
    """Clips that are now in the cache, and the bytes of features written for them."""

    clips: int
    size: int


@dataclass(frozen=True)
class Parcel:
    """Decoded clips on their way to the encoders. Their checks and spectral features are already in the cache."""

    # Each with its clip's key.
    inputs: list[tuple[str, EncoderInput]]
    tables: Mapping[Extraction, Table]
    settings: EncoderSettings
    done: Done

    def encode(self, files: HeadFiles, device: str) -> Done:
        if not self.inputs:
            return self.done
        from speaker_trainers.features.encoding import encode  # Spectral features do without torch.

        keys, inputs = zip(*self.inputs, strict=True)
        features = list(zip(keys, encode(inputs, replace(self.settings, device=device)), strict=True))
        return Done(self.done.clips, self.done.size + _write_features(features, self.tables, files))


@dataclass
class _Decoded:
    """What has been made of some clips and not yet passed on."""

    clips: int = 0
    checks: list[Check] = field(default_factory=list)
    features: list[tuple[str, dict[Extraction, np.ndarray]]] = field(default_factory=list)
    inputs: list[tuple[str, EncoderInput]] = field(default_factory=list)
    # The larger of the features' and the waveforms' shares of their limits, summed over clips.
    fullness: float = 0.0

    def add_embedding(self, path: Path, clip: Clip) -> None:
        self.clips += 1
        try:
            embedding = read_embedding(path)
        except UnusableAudio as reason:
            self.checks.append(Check(clip.key, problem=str(reason)))
            return
        if not clip.is_checked:
            self.checks.append(Check(clip.key, digest(embedding.tobytes()), width=embedding.size))
        self.features.append((clip.key, dict.fromkeys(clip.missing, embedding)))

    def add_audio(self, path: Path, clip: Clip) -> None:
        self.clips += 1
        try:
            audio = decode(path, start=clip.start, end=clip.end, channel=clip.channel)
        except UnusableAudio as reason:
            self.checks.append(Check(clip.key, problem=str(reason)))
            return
        if not clip.is_checked:
            self.checks.append(Check(clip.key, audio.digest(), audio.seconds))
        features, inputs = begin_extraction(preprocess_for(audio, clip.missing))
        self.features.append((clip.key, features))
        self.inputs += [(clip.key, each) for each in inputs]
        keeps_frames = any(each.uses_encoder and each.frames_per_second for each in clip.missing)
        self.fullness += max(
            sum(frames.nbytes for frames in features.values()) / _MOST_FEATURE_BYTES,
            sum(each.nbytes for each in inputs)
            / (_WAVEFORM_BYTES_FOR_FRAMES if keeps_frames else _MOST_WAVEFORM_BYTES),
        )


@dataclass(frozen=True)
class Batch:
    """Clips that one task decodes, and the tables that their checks and features go to."""

    # By file and its signature.
    clips: dict[tuple[Path, str], list[Clip]]
    checks: Table
    features: dict[Extraction, Table]
    settings: EncoderSettings

    @property
    def size(self) -> int:
        return sum(map(len, self.clips.values()))

    @property
    def uses_encoder(self) -> bool:
        return any(each.uses_encoder for clips in self.clips.values() for clip in clips for each in clip.missing)

    def run(self, files: HeadFiles) -> Done:
        """All of the work, on this process's CPU."""
        return Done(self.size, sum(parcel.encode(files, "cpu").size for parcel in self.decode(files)))

    def decode(self, files: HeadFiles) -> Iterator[Parcel]:
        """All but the encoders' work. Only faults of a file's content are stored as its problem; others are raised."""
        held = _Decoded()
        for (path, expected), clips in self.clips.items():
            with files.borrowed(path) as local:
                for clip in clips:
                    try:
                        if is_embedding_file(path):
                            held.add_embedding(local, clip)
                        else:
                            held.add_audio(local, clip)
                    except UserPartError as error:
                        raise UserPartError(f"{error} (for {path})") from error
                    except MemoryError:
                        raise PlatformError(f"{path}: there is not enough free memory to read it") from None
                    except OSError as error:
                        raise PlatformError(f"{path}: cannot be read just now: {error.strerror or error}") from error
                    if held.fullness >= 1:
                        _refuse_change(path, expected, files)
                        yield self._pass_on(held, files)
                        held = _Decoded()
            _refuse_change(path, expected, files)
        if held.clips:
            yield self._pass_on(held, files)

    def _pass_on(self, held: _Decoded, files: HeadFiles) -> Parcel:
        written = _write_features(held.features, self.features, files)
        if held.checks:
            self.checks.add(pd.DataFrame(held.checks), files)
        return Parcel(held.inputs, self.features, self.settings, Done(held.clips, written))


def _refuse_change(path: Path, expected: str, files: HeadFiles) -> None:
    if files.call(signature, path) != expected:
        raise PlatformError(f"{path} changed while it was being read; run the command again")


def _write_features(
    clips: list[tuple[str, dict[Extraction, np.ndarray]]], tables: Mapping[Extraction, Table], files: HeadFiles
) -> int:
    """One shard for each extraction and width, since a user's embeddings may differ in that. Returns their bytes."""
    shards: dict[tuple[Extraction, int], dict[str, np.ndarray]] = defaultdict(dict)
    for key, features in clips:
        for extraction, frames in features.items():
            shards[extraction, frames.shape[1]][key] = frames
    for (extraction, _), by_key in shards.items():
        tables[extraction].add_features(list(by_key), list(by_key.values()), files)
    return sum(frames.nbytes for by_key in shards.values() for frames in by_key.values())
