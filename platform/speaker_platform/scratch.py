"""Cleaning up after a process that may be killed, when no `finally` runs."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "speaker-platform-"


@contextmanager
def afterwards(script: str, *arguments: object) -> Iterator[None]:
    """Runs a shell script when the block ends, or when this process does. It reads its arguments as $1 and so on."""
    # The shell waits on a pipe, which the system closes however this process ends.
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", f"read line; {script}", "sh", *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        watcher.communicate(b"\n")


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder that goes when the block or the process ends. By default it is in the system's temporary folder.

    Such folders that a power cut left in `parent` are removed. Nothing else there is touched.
    """
    with ExitStack() as lifetime:
        if parent is None:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        else:
            parent.mkdir(exist_ok=True)
            with _locked(parent):
                _remove_abandoned(parent)
                folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
                lifetime.enter_context(_locked(folder))
        lifetime.enter_context(afterwards('rm -rf -- "$1"', folder))
        yield folder


def _remove_abandoned(parent: Path) -> None:
    if parent.is_symlink():
        return
    for folder in parent.glob(f"{_PREFIX}*"):
        if not folder.is_symlink():
            with suppress(OSError), _locked(folder, wait=False):
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
