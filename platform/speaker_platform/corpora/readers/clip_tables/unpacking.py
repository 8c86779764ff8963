"""Audio and embeddings inside a table, unpacked once into the platform's home so that they are read like any file."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock

from speaker_platform.corpora.tables.arrow import column_cells
from speaker_platform.corpora.tables.table import Arrays
from speaker_platform.files import digest, read_sealed, seal, signature, write_atomically
from speaker_platform.home import Home
from speaker_trainers.features.embeddings import EMBEDDING_ENDING

# Gives each row's number and its file's content, or None if it has none.
Contents = Callable[[], Iterable[tuple[int, bytes | None]]]


def unpack_audio(table: Path, column: str, home: Home) -> pd.Series:
    """The file of each row that holds audio, by the row's number."""

    def contents() -> Iterable[tuple[int, bytes | None]]:
        return enumerate(map(_audio_content, column_cells(table, column)), start=1)

    return _unpacked(table, column, ".audio", contents, home)


def unpack_embeddings(table: Path, arrays: Arrays, home: Home) -> pd.Series:
    """The .npy file of each row that holds an array, by the row's number."""

    def contents() -> Iterable[tuple[int, bytes | None]]:
        return ((row, _array_content(cell)) for row, cell in arrays.read())

    return _unpacked(table, arrays.column, EMBEDDING_ENDING, contents, home)


def _unpacked(table: Path, column: str, ending: str, contents: Contents, home: Home) -> pd.Series:
    folder = home.corpora / "unpacked" / digest(os.fsencode(table) + b"\0" + column.encode())
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        table_signature = signature(table)
        rows = _already_unpacked(folder, table_signature)
        if rows is None:
            rows = _unpack(contents, folder, ending)
            write_atomically(folder / "complete", seal(" ".join([table_signature, *rows]).encode()))
    return pd.Series([f"{folder}/{row}{ending}" for row in rows], index=list(map(int, rows)), dtype=str)


def _already_unpacked(folder: Path, table_signature: str) -> list[str] | None:
    """None unless every file is still there, from the table as it is now."""
    if (listed := read_sealed(folder / "complete")) is None:
        return None
    unpacked_from, *rows = listed.decode().split()
    present = {file.stem for file in folder.iterdir()}
    return rows if unpacked_from == table_signature and present.issuperset(rows) else None


def _unpack(contents: Contents, folder: Path, ending: str) -> list[str]:
    rows = []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for row, content in contents():
        if content is not None:
            # Named by number, since the name that a row gives could lead out of the folder.
            (folder / f"{row}{ending}").write_bytes(content)
            rows.append(str(row))
    return rows


def _array_content(cell: Any) -> bytes | None:
    """A cell that is no array of numbers gives an empty file, which is reported with the other unusable ones."""
    if cell is None or cell == "":
        return None
    if isinstance(cell, str):
        # As Python writes a list, or NumPy an array: the numbers in each innermost pair of brackets.
        cell = [numbers.replace(",", " ").split() for numbers in re.findall(r"\[([^\[\]]*)\]", cell)]
    file = io.BytesIO()
    try:
        with np.errstate(over="ignore"):
            np.save(file, np.asarray(cell, np.float32))
    except (ValueError, TypeError):
        return b""
    return file.getvalue()


def _audio_content(cell: Any) -> bytes | None:
    """None for a row that only names a file."""
    if not isinstance(cell, dict):
        return cell
    if isinstance(cell.get("bytes"), bytes):
        return cell["bytes"]
    if cell.get("array") is None:
        return None
    # A data set that was saved after decoding holds the samples, with the channels first.
    file = io.BytesIO()
    try:
        soundfile.write(file, np.asarray(cell["array"], "float32").T, cell["sampling_rate"], "FLOAT", format="WAV")
    except (ValueError, TypeError, OverflowError, soundfile.SoundFileError):
        return b""
    return file.getvalue()
