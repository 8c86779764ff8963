"""Audio inside Parquet and Arrow files, unpacked once into the platform's home so that it is read like any other."""

import io
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from filelock import FileLock

from speaker_platform.corpora.tables.arrow import audio_cells
from speaker_platform.files import digest, read_sealed, seal, signature, write_atomically
from speaker_platform.home import Home


def unpack_audio(table: Path, column: str, home: Home) -> pd.Series:
    """The file of each row that holds audio, by the row's number."""
    folder = home.corpora / "unpacked" / digest(os.fsencode(table) + b"\0" + column.encode())
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        rows = _already_unpacked(folder, signature(table))
        if rows is None:
            rows = _unpack(table, column, folder)
    return pd.Series([f"{folder}/{row}.audio" for row in rows], index=list(map(int, rows)), dtype=str)


def _already_unpacked(folder: Path, table_signature: str) -> list[str] | None:
    """None unless every file is still there, from the table as it is now."""
    if (listed := read_sealed(folder / "complete")) is None:
        return None
    unpacked_from, *rows = listed.decode().split()
    present = {file.stem for file in folder.iterdir()}
    return rows if unpacked_from == table_signature and present.issuperset(rows) else None


def _unpack(table: Path, column: str, folder: Path) -> list[str]:
    table_signature, rows = signature(table), []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for row, cell in enumerate(audio_cells(table, column), start=1):
        if (content := _content(cell)) is not None:
            # Named by number, since the name that a row gives could lead out of the folder.
            (folder / f"{row}.audio").write_bytes(content)
            rows.append(str(row))
    write_atomically(folder / "complete", seal(" ".join([table_signature, *rows]).encode()))
    return rows


def _content(cell: Any) -> bytes | None:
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
