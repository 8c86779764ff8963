"""One unit of preparation: decode some clips once each, and write every shard that lacks them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.errors import PlatformError
from speaker_platform.files import digest, signature
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import Table
from speaker_trainers.audio.decoding import UnusableAudio, decode
from speaker_trainers.config import Extraction
from speaker_trainers.features.extraction import extract

# Features are written out when they reach this size, so long recordings do not pile up in memory.
_BYTES_HELD = 256 << 20


@dataclass(frozen=True)
class Clip:
    key: str
    start: float | None
    end: float | None
    channel: int | None
    is_checked: bool
    missing: tuple[Extraction, ...]


@dataclass(frozen=True)
class Batch:
    # By file and its signature.
    clips: dict[tuple[Path, str], list[Clip]]
    checks: Table
    features: dict[Extraction, Table]

    @property
    def size(self) -> int:
        return sum(map(len, self.clips.values()))

    @property
    def uses_encoder(self) -> bool:
        return any(each.uses_encoder for clips in self.clips.values() for clip in clips for each in clip.missing)

    def run(self, files: HeadFiles) -> int:
        """Returns the bytes of features written."""
        checks = []
        held: dict[Extraction, dict[str, np.ndarray]] = {}
        held_bytes = written = 0
        for (path, expected), clips in self.clips.items():
            with files.borrowed(path) as local:
                for clip in clips:
                    check, features = _decode_and_extract(local, clip)
                    checks += [] if clip.is_checked else [check]
                    for extraction, frames in features.items():
                        held.setdefault(extraction, {})[clip.key] = frames
                        held_bytes += frames.nbytes
            if files.call(signature, path) != expected:
                raise PlatformError(f"{path} changed while it was being read; run the command again")
            if held_bytes > _BYTES_HELD:
                self._write(held, files)
                held, held_bytes, written = {}, 0, written + held_bytes
        self._write(held, files)
        if checks:
            self.checks.add(pd.DataFrame(checks, columns=["key", "sound", "seconds", "problem"]), files)
        return written + held_bytes

    def _write(self, held: dict[Extraction, dict[str, np.ndarray]], files: HeadFiles) -> None:
        for extraction, by_key in held.items():
            self.features[extraction].add_features(list(by_key), list(by_key.values()), files)


def _decode_and_extract(path: Path, clip: Clip) -> tuple[tuple[str, str, float, str], dict[Extraction, np.ndarray]]:
    try:
        audio = decode(path, start=clip.start, end=clip.end, channel=clip.channel)
    except UnusableAudio as reason:
        return (clip.key, "", 0.0, str(reason)), {}
    features = dict(zip(clip.missing, extract(audio, clip.missing), strict=True))
    return (clip.key, digest(audio.samples.tobytes()), audio.seconds, ""), features
