"""The kinds of file that hold a table, and the lines of those that are text."""

import gzip
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from speaker_platform.corpora.text import printable
from speaker_platform.errors import PlatformError
from speaker_platform.files import signature

SPREADSHEET_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
ARROW_ENDINGS = (".parquet", ".arrow")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
TABLE_ENDINGS = (".csv", ".tsv", *JSON_ENDINGS, *ARROW_ENDINGS, *SPREADSHEET_ENDINGS)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MB = 1_000_000
# A gzipped table may expand to 200 times its size, but always to the first of these and never past the second.
_MOST_EXPANSION, _ALWAYS_ALLOWED, _NEVER_EXCEEDED = 200, 50 * _MB, 1000 * _MB


def ending_of(path: Path) -> str:
    """In lower case, and without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """In lower case, and without the ending or any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).stem


def resolved(path: Path) -> Path:
    """Absolute and without links, but for one to a file with no ending, as all in Hugging Face's cache are."""
    path = path.expanduser()
    real = path.resolve()
    return path.parent.resolve() / path.name if real.is_file() and not real.suffix else real


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, which is gzipped if its name says so."""
    open_text = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if open_text is gzip.open:
            _require_modest_expansion(path, signature(path))
        with open_text(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError as error:
        near = printable(error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace"))
        raise PlatformError(f'{path} is not UTF-8 text, near "{near}". Save it as UTF-8.') from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise PlatformError(f"{path} is not a whole gzip file: {error}. Copy it again.") from None


@lru_cache(maxsize=64)
def _require_modest_expansion(path: Path, _signature: str) -> None:
    """Counted before anything is parsed or kept, since the size that a gzip file states wraps round at 4 GB."""
    limit = min(max(_MOST_EXPANSION * path.stat().st_size, _ALWAYS_ALLOWED), _NEVER_EXCEEDED)
    with gzip.open(path) as file:
        while file.read(_MB):
            if file.tell() > limit:
                raise PlatformError(
                    f"{path} expands to over {limit // _MB:,} MB, the limit for a gzip file of its size. "
                    "If it is meant to, unpack it with gunzip."
                )


def require_real_file(path: Path) -> None:
    """Reading a pipe could wait for ever, and a Git LFS pointer would only be called a bad table."""
    if not path.is_file():
        raise PlatformError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise PlatformError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")
