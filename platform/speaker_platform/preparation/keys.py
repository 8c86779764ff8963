"""Names each clip after its content, so that moving a corpus costs nothing and changing a file is always noticed."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from speaker_platform.files import digest, digest_file, signature
from speaker_platform.home import Home
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import Table

# A file changed this recently could change again without its timestamps moving.
_SETTLED_SECONDS = 2.0
_FILES_AT_ONCE = 20_000


def identify(clips: pd.DataFrame, home: Home) -> pd.DataFrame:
    """Per clip: `key`, its file's `signature`, and a `problem` in their place if the file cannot be read."""
    files = pd.DataFrame([_look_at(path) for path in clips["path"].unique()], columns=["path", "signature", "problem"])
    files["key"] = [
        digest(f"{path}\0{sign}".encode(errors="surrogateescape"))
        for path, sign in zip(files["path"], files["signature"], strict=True)
    ]
    remembered = Table.named(home, "digests")
    known = remembered.find(files["key"])
    files["digest"] = files["key"].map(known["digest"] if len(known) else {}).astype(object)

    unknown = files.index[files["digest"].isna() & (files["problem"] == "")]
    with ThreadPoolExecutor(8) as threads:
        for first in range(0, len(unknown), _FILES_AT_ONCE):
            rows = unknown[first : first + _FILES_AT_ONCE]
            read = pd.DataFrame(threads.map(_read, files["path"][rows]), rows, ["digest", "problem", "settled"])
            files.loc[rows, ["digest", "problem"]] = read[["digest", "problem"]]
            if read["settled"].any():
                remembered.add(files.loc[rows[read["settled"]], ["key", "digest"]].astype(str), HeadFiles())

    by_clip = files.set_index("path").loc[clips["path"]].set_axis(clips.index)
    parts = zip(
        by_clip["digest"].fillna(""),
        *(clips[column].astype(float) for column in ("start", "end", "channel")),
        strict=True,
    )
    by_clip["key"] = [
        content and digest(f"{content}:{start}:{end}:{channel}".encode()) for content, start, end, channel in parts
    ]
    return by_clip[["key", "signature", "problem"]]


def _look_at(path: str) -> tuple[str, str, str]:
    try:
        return path, signature(Path(path)), "" if Path(path).is_file() else "not a file"
    except OSError as error:
        return path, "", _reason(error)


def _read(path: str) -> tuple[str, str, bool]:
    try:
        settled = time.time() - Path(path).stat().st_ctime > _SETTLED_SECONDS
        return digest_file(Path(path)), "", settled
    except OSError as error:
        return "", _reason(error), False


def _reason(error: OSError) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else f"unreadable: {error.strerror}"
