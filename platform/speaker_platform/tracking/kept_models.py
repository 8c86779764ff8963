"""Versions that were downloaded from a store on another machine, kept in the cache for the next command."""

import fcntl
import json
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock

from speaker_platform.files import digest, write_atomically
from speaker_platform.home import Home
from speaker_platform.preparation.shards import Entry, lock_file

MOST_KEPT = 3
# Written last. It has the version's name, the package's place in the download, and the size of each file.
_LIST_FILE = "complete.json"


def kept_copy(version: Any, home: Home, download: Callable[[Path], Path], in_use: ExitStack) -> Path:
    """The version's package. `download` fills a folder and says where in it the package is.

    No command removes the copy until `in_use` is closed.
    """
    folder = _folder_of(version, home)
    folder.parent.mkdir(parents=True, exist_ok=True)
    fcntl.flock(in_use.enter_context(lock_file(folder).open("a")), fcntl.LOCK_SH)
    with FileLock(folder.with_suffix(".downloading")):
        listed = _listed(folder)
        if not listed or any(_size(folder / file) != size for file, size in listed["sizes"].items()):
            listed = _download(version, folder, download)
        (folder / _LIST_FILE).touch()
    for entry in kept_models(home)[MOST_KEPT:]:
        entry.remove()
    return folder / listed["package"]


def kept_models(home: Home) -> list[Entry]:
    """The last used first."""
    entries = []
    for file in (home.cache / "models").glob(f"*/{_LIST_FILE}"):
        if listed := _listed(file.parent):
            idle_days = (time.time() - file.stat().st_mtime) / 86_400
            entries.append(Entry(file.parent, f"a copy of {listed['uri']}", sum(listed["sizes"].values()), idle_days))
    return sorted(entries, key=lambda entry: entry.idle_days)


def forget(version: Any, home: Home) -> None:
    """Removes any copy of a version that is being deleted."""
    shutil.rmtree(_folder_of(version, home), ignore_errors=True)


def _folder_of(version: Any, home: Home) -> Path:
    """Not by the store's address, since each tunnel to a head has another port. A version's files never change."""
    identity = [version.name, str(version.version), version.creation_timestamp, version.source]
    return home.cache / "models" / digest(json.dumps(identity).encode())


def _download(version: Any, folder: Path, download: Callable[[Path], Path]) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        package = download(folder)
        listed = {
            "uri": f"models:/{version.name}/{version.version}",
            "package": str(package.relative_to(folder)),
            "sizes": {str(file.relative_to(folder)): _size(file) for file in folder.rglob("*") if file.is_file()},
        }
        write_atomically(folder / _LIST_FILE, json.dumps(listed).encode())
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return listed


def _listed(folder: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((folder / _LIST_FILE).read_bytes()))
    except (OSError, ValueError):
        return None


def _size(file: Path) -> int | None:
    return file.stat().st_size if file.exists() else None
