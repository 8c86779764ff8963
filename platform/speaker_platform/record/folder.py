"""The files of one search."""

import fcntl
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}", re.ASCII)


def is_valid_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_name(kind: str, name: str) -> str:
    if not is_valid_name(name):
        raise PlatformError(
            f"{name!r} is not a valid {kind}: use up to 100 letters, digits and . _ + -, the first a letter or digit"
        )
    return name


class FitFiles(NamedTuple):
    """Where one fit is stored. Each file is sealed with a checksum."""

    checkpoint: Path
    weights: Path
    # Its outputs for the rows that it held out, if it keeps those in place of weights.
    outputs: Path


@dataclass(frozen=True)
class SearchFolder:
    """The place of each of a search's files: its journal, clips, weights, predictions and lock."""

    path: Path

    @classmethod
    def named(cls, home: Home, name: str) -> "SearchFolder":
        return cls(home.searches / check_name("search name", name))

    @classmethod
    def existing(cls, home: Home, name: str) -> "SearchFolder":
        folder = cls.named(home, name)
        if not folder.journal.exists():
            raise PlatformError(f"there is no search named {name} in {home.root}; `platform status` lists them")
        return folder

    @classmethod
    def all(cls, home: Home) -> list["SearchFolder"]:
        journals = sorted(home.searches.glob("*/journal.jsonl"), key=lambda path: path.stat().st_mtime)
        return [cls(journal.parent) for journal in journals]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def clips(self) -> Path:
        return self.path / "clips.parquet"

    @property
    def left_out(self) -> Path:
        return self.path / "left_out.parquet"

    @property
    def log(self) -> Path:
        return self.path / "driver.log"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    @property
    def fits(self) -> Path:
        """The folder of all weights and checkpoints."""
        return self.path / "fits"

    def fit(self, name: str | int) -> "FitFiles":
        """A fit's files by its name. That of a trial's own run is its number."""
        return FitFiles(*(self.fits / f"{name}.{kind}" for kind in FitFiles._fields))

    def predictions(self, model: str, kind: str) -> Path:
        """`kind` is held-out, test, or on-CORPUS for another corpus."""
        return self.path / "predictions" / f"{model}.{kind}.parquet"

    def lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / "lock")

    def is_running(self) -> bool:
        """Tries the lock without writing, so that it works in a read-only home."""
        try:
            with Path(self.lock().lock_file).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False
