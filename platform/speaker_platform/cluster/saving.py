"""A copy in S3 of the head's searches and MLflow store. The head works on its own disk; S3 gets only whole files."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import boto3
import filelock
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from speaker_platform.errors import PlatformError
from speaker_platform.files import signature, write_atomically
from speaker_platform.home import Home

_DATABASE = "mlflow/mlflow.db"
_JOURNALS = "searches/*/journal.jsonl"
_FOLDERS = ("searches", "mlflow/artifacts")
_SCHEMA_STAMP = "mlflow/mlflow-version"
_TRANSIENT = ("searches/*/lock", "searches/*/stop", "*.partial", _JOURNALS)
_TRANSFERS_AT_ONCE = 8


class SavedHome:
    def __init__(self, home: Home, *, bucket: str, folder: str, region: str) -> None:
        self._root, self._bucket, self._prefix = home.root, bucket, f"{folder}/"
        self._s3 = boto3.client("s3", region)
        # Each saved file's signature. It exists once this disk has been restored, and only then may it be saved.
        self._index = home.root / "saved.json"

    def restore(self) -> None:
        """Fills a new head. One that has been filled is ahead of the bucket, and is left alone."""
        with self._exclusively("restore from"):
            if self._index.exists():
                return
            pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix)
            keys = (each["Key"] for page in pages for each in page.get("Contents", ()))
            names = [key.removeprefix(self._prefix) for key in keys if not key.endswith("/")]
            with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as threads:
                list(threads.map(self._download, names))
            self._write_index({name: self._signature(name) for name in names})

    def save(self) -> None:
        """Journals are copied first and sent last, so that a saved journal never names what the bucket lacks."""
        with self._exclusively("save to"), tempfile.TemporaryDirectory(dir=self._root) as scratch:
            if not self._index.exists():
                return
            saved = json.loads(self._index.read_bytes())
            journals = self._signatures(self._root.glob(_JOURNALS))
            growing = self._signatures(self._root.glob(_DATABASE)) | journals
            copies = {name: Path(scratch, str(n)) for n, name in enumerate(growing) if growing[name] != saved.get(name)}
            for name in reversed(copies):
                (_copy_database if name == _DATABASE else shutil.copyfile)(self._root / name, copies[name])
            whole = self._signatures(self._whole_files())
            with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as threads:
                changed = [name for name in whole if whole[name] != saved.get(name)]
                list(threads.map(self._upload, changed, (self._root / name for name in changed)))
            for name, copy in copies.items():
                self._upload(name, copy)
            for name in saved.keys() - whole.keys() - growing.keys():
                self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)
            self._write_index(whole | growing)

    @contextmanager
    def _exclusively(self, action: str) -> Iterator[None]:
        try:
            with filelock.FileLock(self._index.with_suffix(".lock")):
                yield
        except (Boto3Error, BotoCoreError, ClientError, sqlite3.Error, OSError) as error:
            raise PlatformError(f"cannot {action} s3://{self._bucket}/{self._prefix}: {error}") from error

    def _whole_files(self) -> Iterator[Path]:
        yield self._root / _SCHEMA_STAMP
        for folder in _FOLDERS:
            yield from (
                p for p in (self._root / folder).rglob("*") if p.is_file() and not any(map(p.match, _TRANSIENT))
            )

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
                parts += [f"{log.st_size}:{log.st_mtime_ns}"] if log.st_size else []
        return " ".join(parts)

    def _upload(self, name: str, path: Path) -> None:
        # Opened once, since a checkpoint may be replaced between two parts of an upload.
        with suppress(FileNotFoundError), path.open("rb") as file:
            self._s3.upload_fileobj(file, self._bucket, self._prefix + name)

    def _download(self, name: str) -> None:
        path = (self._root / name).resolve()
        if not path.is_relative_to(self._root):
            raise PlatformError(f"s3://{self._bucket}/{self._prefix}{name} would be restored outside {self._root}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._s3.download_file(self._bucket, self._prefix + name, str(path))

    def _write_index(self, signatures: dict[str, str]) -> None:
        write_atomically(self._index, json.dumps(signatures).encode())


def _copy_database(source: Path, copy: Path) -> None:
    with closing(sqlite3.connect(source)) as database, closing(sqlite3.connect(copy)) as snapshot:
        database.backup(snapshot)
