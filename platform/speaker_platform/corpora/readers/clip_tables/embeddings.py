"""Opens a table whose clips may be precomputed embeddings: .npy paths, a column of arrays, or arrays as text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from speaker_platform.corpora.readers.clip_tables.columns import CLIP_ALIASES, EMBEDDING_NAMES
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.tables import MissingColumns, Table, open_table
from speaker_platform.corpora.tables.reading import list_columns, open_with_arrays
from speaker_platform.corpora.tables.table import Arrays, row_names


def open_audio_or_embeddings(path: Path, source: Source) -> Table:
    """The clips are in the column that the user chose, or else in one of audio, or else in one of embeddings.

    For a source that `wants_embeddings`, a column of embeddings goes before one of audio.
    """
    chosen = source.request.column
    try:
        table = _open_text_columns(path, chosen)
    except MissingColumns:
        column = chosen.get("path") or _first_of_embeddings(list_columns(path))
        if column not in list_columns(path):
            raise
        return open_with_arrays(path, column, aliases=CLIP_ALIASES, chosen=chosen)
    column = chosen.get("path", "")
    if not column and source.wants_embeddings:
        column = _first_of_embeddings([*table.header, *list_columns(path)])
    if column in table.header:
        return table if "path" in chosen else _open_text_columns(path, {**chosen, "path": column})
    if column and column in list_columns(path):
        return open_with_arrays(path, column, aliases=CLIP_ALIASES, chosen=chosen)
    return table


def _first_of_embeddings(columns: Iterable[str]) -> str:
    return next((name for name in columns if name in EMBEDDING_NAMES), "")


def _open_text_columns(path: Path, chosen: Mapping[str, str]) -> Table:
    """In a CSV file or a spreadsheet, an array is text in brackets."""
    table = open_table(path, "path", likely="speaker", aliases=CLIP_ALIASES, chosen=chosen)
    cells = table.rows["path"]
    given = cells[cells != ""]
    if given.empty or (given.str.startswith("[") & given.str.endswith("]")).mean() <= 0.5:
        return table
    arrays = Arrays(chosen.get("path", "path"), cells.items)
    return replace(table, rows=table.rows.assign(path=row_names(cells, path).where(cells != "", "")), arrays=arrays)
