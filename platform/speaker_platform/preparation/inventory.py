"""What the cache holds, and making room in it."""

import fcntl
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from speaker_platform.home import Home
from speaker_platform.preparation.shards import ABOUT_FILE, lock_file, tables_folder


@dataclass(frozen=True)
class Entry:
    """One table of features in the cache."""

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
