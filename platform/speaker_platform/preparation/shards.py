"""The cache: per kind of content, a folder of immutable shards whose rows are found by key.

A shard is an index (Parquet) and, for features, one file of ragged float16 frames. Each file is named after its own
digest, which is how damage shows. The index is written last, so a shard exists only when it is whole. A table can be
pruned unless a running command holds its lock.
"""

import fcntl
import io
import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from speaker_platform.files import digest, digest_file, has_settled, read_sealed, seal, signature, write_atomically
from speaker_platform.home import Home
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.audio.pieces import in_pieces
from speaker_trainers.config import Extraction
from speaker_trainers.features.extraction import EXTRACTION_VERSION, identity
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.features.ragged import FrameFile, Ragged

CACHE_FORMAT = 1
# In each table of features: its settings. Rewritten at each use, so its time is that of the last.
ABOUT_FILE = "about.json"
# In each table of features: the shards that were found whole, each with its signature at the time.
_VERIFIED_FILE = "verified"


def tables_folder(home: Home) -> Path:
    return home.cache / f"v{CACHE_FORMAT}"


def lock_file(table: Path) -> Path:
    return table.with_name(f"{table.name}.lock")


@cache
def _hold(table: Path) -> int:
    table.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(lock_file(table), os.O_CREAT | os.O_RDWR, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


@dataclass(frozen=True)
class Table:
    """One folder of the cache: rows of one kind, found by their clips' keys."""

    folder: Path

    @classmethod
    def named(cls, home: Home, name: str) -> "Table":
        """Held against pruning until this process ends."""
        table = cls(tables_folder(home) / name)
        _hold(table.folder)
        return table

    @classmethod
    def of_checks(cls, home: Home) -> "Table":
        return cls.named(home, f"checks-{EXTRACTION_VERSION}")

    @classmethod
    def of_features(cls, home: Home, extraction: Extraction, origin: FeatureOrigin) -> "Table":
        settings = json.dumps(identity(extraction, origin), sort_keys=True)
        table = cls.named(home, f"{extraction.kind}-{digest(settings.encode())[:16]}")
        write_atomically(table.folder / ABOUT_FILE, extraction.model_dump_json(exclude_defaults=True).encode())
        return table

    def add(self, rows: pd.DataFrame, files: HeadFiles) -> None:
        buffer = io.BytesIO()
        pq.write_table(pa.Table.from_pandas(rows, preserve_index=False), buffer)
        self._store(buffer.getvalue(), ".index", files)

    def add_features(self, keys: Sequence[str], clips: Sequence[np.ndarray], files: HeadFiles) -> None:
        lengths = np.array([len(clip) for clip in clips])
        content = io.BytesIO()
        for clip in clips:
            content.writelines(piece.data for piece in in_pieces(np.ascontiguousarray(clip)))
        shard = self._store(content.getvalue(), ".frames", files)
        offsets, width = lengths.cumsum() - lengths, clips[0].shape[1]
        self.add(
            pd.DataFrame({"key": keys, "shard": shard, "offset": offsets, "length": lengths, "width": width}), files
        )

    def _store(self, content: bytes, suffix: str, files: HeadFiles) -> str:
        name = digest(content) + suffix
        files.call(write_atomically, self.folder / name, content)
        return name

    def find(self, keys: pd.Series) -> pd.DataFrame:
        """The rows that exist for these keys, indexed by key. Damaged shards are removed, and so count as missing."""
        indexes = []
        for path in sorted(self.folder.glob("*.index")):
            if digest(content := path.read_bytes()) == path.stem:
                indexes.append(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False))
            else:
                path.unlink(missing_ok=True)
        if not indexes:
            return pd.DataFrame(index=pd.Index([], name="key", dtype=str))
        rows = pa.concat_tables(indexes, promote_options="permissive").to_pandas()
        rows = rows[rows["key"].isin(keys)]
        if "shard" in rows:
            rows = rows[rows["shard"].isin(self._whole_shards(rows["shard"].unique()))]
        return rows.drop_duplicates("key").set_index("key")

    def _whole_shards(self, names: Iterable[str]) -> list[str]:
        """Reads only those that have changed since they were last found whole, as their signatures show."""
        notes = self.folder / _VERIFIED_FILE
        verified = set((read_sealed(notes) or b"").decode().split())
        whole, newly_verified = [], set()
        for name in names:
            path = self.folder / name
            with suppress(FileNotFoundError):
                note, is_settled = f"{name}:{signature(path)}", has_settled(path)
                if note not in verified and digest_file(path) != path.stem:
                    path.unlink()
                    continue
                whole.append(name)
                if is_settled and note not in verified:
                    newly_verified.add(note)
        if newly_verified:
            write_atomically(notes, seal("\n".join(sorted(verified | newly_verified)).encode()))
        return whole


@dataclass(frozen=True)
class FeatureIndex:
    """Where each row of a corpus lies in one table of features. Small enough to send to every worker."""

    shards: list[Path]
    shard: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    width: int

    @classmethod
    def of(cls, table: Table, rows: pd.DataFrame) -> "FeatureIndex":
        """A row that is in no shard has no frames."""
        shard, names = pd.factorize(rows["shard"])
        paths = [table.folder / name for name in names]
        offset, length, width = (rows[name].fillna(0).to_numpy(np.int64) for name in ("offset", "length", "width"))
        return cls(paths, shard.clip(min=0), offset, length, int(width.max()))

    @classmethod
    def joined(cls, indexes: Sequence["FeatureIndex"], rows: np.ndarray) -> "FeatureIndex":
        """These rows of each index, after those of the one before."""
        firsts = np.cumsum([0, *(len(index.shards) for index in indexes)])
        return cls(
            [path for index in indexes for path in index.shards],
            np.concatenate([index.shard[rows] + first for index, first in zip(indexes, firsts, strict=False)]),
            np.concatenate([index.offset[rows] for index in indexes]),
            np.concatenate([index.length[rows] for index in indexes]),
            indexes[0].width,
        )

    def open(self, files: HeadFiles) -> Ragged:
        blocks = [FrameFile(files.fetched(path), self.width) for path in self.shards]
        return Ragged(blocks, self.shard, self.offset, self.length)


@dataclass(frozen=True)
class Entry:
    """One table of features, as `platform cache` lists it."""

    folder: Path
    settings: str
    size: int
    idle_days: float

    def remove(self) -> bool:
        """False, and nothing is removed, if a running command uses it."""
        with lock_file(self.folder).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            shutil.rmtree(self.folder)
        return True


def feature_entries(home: Home) -> list[Entry]:
    """Largest first."""
    entries = [
        Entry(
            folder=about.parent,
            settings=about.read_text(errors="replace"),
            size=sum(file.stat().st_size for file in about.parent.glob("*.frames")),
            idle_days=(time.time() - about.stat().st_mtime) / 86_400,
        )
        for about in tables_folder(home).glob(f"*/{ABOUT_FILE}")
    ]
    return sorted(entries, key=lambda entry: -entry.size)
