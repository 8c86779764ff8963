"""What every format of table has in common: its file, the `Table` that it is read into, and its columns' names."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.corpus import PLACE
from speaker_platform.corpora.text import printable
from speaker_platform.errors import PlatformError
from speaker_platform.files import signature

# For each of our names, the others that a table may use for it, best first.
Aliases = Mapping[str, Sequence[str]]

_MB = 1_000_000
# A gzipped table may expand to 200 times its size, but always to the first of these and never past the second.
_MOST_EXPANSION, _ALWAYS_ALLOWED, _NEVER_EXCEEDED = 200, 50 * _MB, 1000 * _MB


class MissingColumns(PlatformError):
    """No row of the file names the columns that are needed."""


@dataclass(frozen=True)
class Arrays:
    """A column that holds an array in each row."""

    column: str
    # Gives each row's index and its cell: a list, or a list as text.
    read: Callable[[], Iterable[tuple[int, Any]]]


@dataclass(frozen=True)
class Table:
    """A file's rows as trimmed text, indexed by line number. The column `PLACE` says where each row stands."""

    rows: pd.DataFrame
    # The columns' names before any alias was applied, which tell one tool's conventions from another's.
    header: tuple[str, ...]
    # The column of a Parquet or Arrow file that holds the audio itself, for which `rows` has only a name in `path`.
    embedded_audio: str | None = None
    # The same for a column that holds the clips' embeddings.
    arrays: Arrays | None = None


def our_names(names: Sequence[str], aliases: Aliases, chosen: Mapping[str, str]) -> list[str]:
    """`chosen` maps our name to the table's, and overrules both aliases and a column that already has our name."""
    ours = {theirs: name for name, theirs in chosen.items() if theirs in names}
    displaced = dict.fromkeys(ours.values(), "")
    renamed = [(displaced | ours).get(name, name) for name in names]
    for name, others in aliases.items():
        if name not in renamed and (other := next((other for other in others if other in renamed), None)):
            renamed = [name if each == other else each for each in renamed]
    return renamed


def aliased(rows: pd.DataFrame, path: Path, required: str, aliases: Aliases, chosen: Mapping[str, str]) -> Table:
    """For formats that state their columns' names: the rows that are not empty, under our names."""
    header = [name for name in rows.columns if name != PLACE]
    names = our_names(header, aliases, chosen)
    if required not in names:
        raise missing_columns(path, [required], aliases, names)
    kept = [place for place, name in enumerate(names) if name]
    refuse_repeated_names([names[place] for place in kept], path)
    cells = rows.drop(columns=PLACE).set_axis(names, axis="columns").iloc[:, kept]
    rows = cells.assign(**{PLACE: rows[PLACE]})[(cells != "").any(axis="columns")]
    return Table(rows, tuple(name for name in header if name and not name.startswith("_")))


def with_places(rows: pd.DataFrame, path: Path, unit: str = "line") -> pd.DataFrame:
    places = f"{printable(str(path))}, {unit} " + pd.Series(rows.index, index=rows.index).astype(str)
    return rows.assign(**{PLACE: places})


def row_names(rows: pd.DataFrame | pd.Series, path: Path) -> pd.Series:
    """Such as train-1 and train-2, for clips that lie inside the table and have no file's name."""
    return pd.Series([f"{path.stem}-{number + 1}" for number in range(len(rows))], index=rows.index, dtype=str)


def refuse_repeated_names(names: Sequence[str], path: Path) -> None:
    index = pd.Index(names)
    if len(twice := index[index.duplicated()]):
        raise PlatformError(f"{path}: more than one column is named {min(twice)}. Rename or remove one.")


def missing_columns(path: Path, required: Sequence[str], aliases: Aliases, found: Sequence[str]) -> MissingColumns:
    missing = ", ".join("/".join([name, *aliases.get(name, ())][:2]) for name in required if name not in found)
    header = f"The likeliest header has: {', '.join(filter(None, found))[:200]}." if any(found) else "It is empty."
    return MissingColumns(f"{path}: no column named {missing}. {header}")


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
