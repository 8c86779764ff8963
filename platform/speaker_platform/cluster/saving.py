"""A copy of a head's searches and MLflow store that outlasts it. The head works on its own disk."""

import io
import json
import logging
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock

from speaker_platform.cluster.layout import SAVE_PROBLEM
from speaker_platform.cluster.shelves import SHELF_ERRORS, Shelf
from speaker_platform.errors import PlatformError
from speaker_platform.files import signature, write_atomically
from speaker_platform.home import Home

_DATABASE = "mlflow/mlflow.db"
_JOURNALS = "searches/*/journal.jsonl"
_FOLDERS = ("searches", "mlflow/artifacts")
_SCHEMA_STAMP = "mlflow/mlflow-version"
_TRANSIENT = ("searches/*/lock", "searches/*/stop", "*.partial", _JOURNALS)
_TRIAL_FILE = "trial-save"
_TRANSFERS_AT_ONCE = 8
_SAVE_SECONDS = 60


class SavedHome:
    """Saves a home's searches and MLflow store to a `Shelf`, and restores them to a new machine.

    It sends only what has changed, and only whole files, so the copy is usable however a save is cut short.
    """

    def __init__(self, home: Home, shelf: Shelf) -> None:
        self._root, self._shelf = home.root, shelf
        # Each saved file's signature. It exists once this disk has been restored, and only then may it be saved.
        self._index = home.root / "saved.json"

    def restore(self) -> None:
        """Fills a new head. One that has been filled is ahead of the copy, and is left alone."""
        with self._exclusively("restore from"):
            if self._index.exists():
                return
            names = [*self._shelf.names("searches"), *self._shelf.names("mlflow")]
            with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as threads:
                list(threads.map(self._download, names))
            self._write_index(self._signatures(self._saved_files()))

    def try_saving(self) -> None:
        """Writes a file, reads it and removes it, so that a missing permission shows before there is work to lose."""
        with self._exclusively("save to"), tempfile.TemporaryDirectory(dir=self._root) as scratch:
            self._shelf.upload(_TRIAL_FILE, io.BytesIO(b"trial"))
            self._shelf.download(_TRIAL_FILE, Path(scratch, _TRIAL_FILE))
            self._shelf.delete(_TRIAL_FILE)

    def keep_saving(self) -> None:
        """Never returns."""
        while True:
            time.sleep(_SAVE_SECONDS)
            self.save_or_note_why_not()

    def save_or_note_why_not(self) -> None:
        """While saving fails, a file says why, which commands and `platform doctor` show."""
        try:
            self.save()
        except PlatformError as error:
            logging.error("%s; trying again in %d s", error, _SAVE_SECONDS)
            with suppress(OSError):
                write_atomically(self._root / SAVE_PROBLEM, str(error).encode())

    def save(self) -> None:
        """Journals are copied first and sent last, so that a saved journal never names what the copy lacks."""
        with self._exclusively("save to"), tempfile.TemporaryDirectory(dir=self._root) as scratch:
            if not self._index.exists():
                return
            saved = json.loads(self._index.read_bytes())
            journals = self._signatures(self._root.glob(_JOURNALS))
            growing = self._signatures(self._root.glob(_DATABASE)) | journals
            grown = [name for name in growing if growing[name] != saved.get(name)]
            copies = {name: Path(scratch, str(number)) for number, name in enumerate(grown)}
            # In reverse, so that the journals are copied before the database, and sent after it.
            for name in reversed(copies):
                if name == _DATABASE:
                    _copy_database(self._root / name, copies[name])
                else:
                    shutil.copyfile(self._root / name, copies[name])
            whole = self._signatures(self._whole_files())
            with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as threads:
                changed = [name for name in whole if whole[name] != saved.get(name)]
                list(threads.map(self._upload, changed, (self._root / name for name in changed)))
            for name, copy in copies.items():
                self._upload(name, copy)
            for name in saved.keys() - whole.keys() - growing.keys():
                self._shelf.delete(name)
            self._write_index(whole | growing)
            (self._root / SAVE_PROBLEM).unlink(missing_ok=True)

    @contextmanager
    def _exclusively(self, action: str) -> Iterator[None]:
        try:
            with filelock.FileLock(self._index.with_suffix(".lock")):
                yield
        except (*SHELF_ERRORS, sqlite3.Error) as error:
            raise PlatformError(f"cannot {action} {self._shelf}: {error}") from error

    def _saved_files(self) -> Iterator[Path]:
        """The copy may hold others, such as a backup of the database, and those are never removed."""
        yield from self._whole_files()
        yield from self._root.glob(_JOURNALS)
        yield self._root / _DATABASE

    def _whole_files(self) -> Iterator[Path]:
        yield self._root / _SCHEMA_STAMP
        for folder in _FOLDERS:
            for path in (self._root / folder).rglob("*"):
                if path.is_file() and not any(path.match(pattern) for pattern in _TRANSIENT):
                    yield path

    def _signatures(self, paths: Iterator[Path]) -> dict[str, str]:
        signatures = {}
        for name in (path.relative_to(self._root).as_posix() for path in paths):
            # A running search removes its checkpoints as it goes.
            with suppress(FileNotFoundError):
                signatures[name] = self._signature(name)
        return signatures

    def _signature(self, name: str) -> str:
        parts = [signature(self._root / name)]
        if name == _DATABASE:
            with suppress(FileNotFoundError):
                log = (self._root / f"{name}-wal").stat()
                # Merely opening the database makes an empty log, or touches the log's change time.
                if log.st_size:
                    parts.append(f"{log.st_size}:{log.st_mtime_ns}")
        return " ".join(parts)

    def _upload(self, name: str, path: Path) -> None:
        # Opened once, since a checkpoint may be replaced between two parts of an upload.
        with suppress(FileNotFoundError), path.open("rb") as file:
            self._shelf.upload(name, file)

    def _download(self, name: str) -> None:
        path = (self._root / name).resolve()
        if not path.is_relative_to(self._root):
            raise PlatformError(f"{self._shelf}{name} would be restored outside {self._root}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._shelf.download(name, path)

    def _write_index(self, signatures: dict[str, str]) -> None:
        write_atomically(self._index, json.dumps(signatures).encode())


def _copy_database(source: Path, copy: Path) -> None:
    with closing(sqlite3.connect(source)) as database, closing(sqlite3.connect(copy)) as snapshot:
        database.backup(snapshot)
