"""The places where a copy of a home can be kept: a folder in an S3 bucket, or a folder on a shared file system."""

import shutil
import uuid
from pathlib import Path
from typing import BinaryIO, Protocol

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

SHELF_ERRORS = (Boto3Error, BotoCoreError, ClientError, OSError)


class Shelf(Protocol):
    """A place that keeps a home's copy, as whole files by name.

    A file is replaced at once or not at all. `str` gives the place, ending in a slash.
    """

    def names(self, folder: str) -> list[str]:
        """The files at any depth below one of the shelf's folders."""

    def download(self, name: str, path: Path) -> None: ...

    def upload(self, name: str, file: BinaryIO) -> None: ...

    def delete(self, name: str) -> None: ...


class BucketShelf:
    """A `Shelf` in a folder of an S3 bucket."""

    def __init__(self, *, bucket: str, folder: str, region: str | None) -> None:
        self.s3, self._bucket, self._prefix = boto3.client("s3", region), bucket, f"{folder}/"

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}"

    def names(self, folder: str) -> list[str]:
        # The head's role may list this one prefix and no longer one.
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix)
        names = (each["Key"].removeprefix(self._prefix) for page in pages for each in page.get("Contents", ()))
        return [name for name in names if name.startswith(f"{folder}/") and not name.endswith("/")]

    def download(self, name: str, path: Path) -> None:
        self.s3.download_file(self._bucket, self._prefix + name, str(path))

    def upload(self, name: str, file: BinaryIO) -> None:
        self.s3.upload_fileobj(file, self._bucket, self._prefix + name)

    def delete(self, name: str) -> None:
        self.s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)


class FolderShelf:
    """A `Shelf` in a folder that is itself a home, and can be read as one."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __str__(self) -> str:
        return f"{self._root}/"

    def names(self, folder: str) -> list[str]:
        files = (path for path in (self._root / folder).rglob("*") if path.is_file())
        return [path.relative_to(self._root).as_posix() for path in files]

    def download(self, name: str, path: Path) -> None:
        shutil.copyfile(self._root / name, path)

    def upload(self, name: str, file: BinaryIO) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            # Left by whoever read the database here, these would be applied to the new one and damage it.
            for suffix in ("-wal", "-shm"):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)
        for folder in Path(name).parents[:-1]:
            if not (self._root / folder).is_dir() or any((self._root / folder).iterdir()):
                break
            (self._root / folder).rmdir()
