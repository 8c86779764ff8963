"""Delimited text and spreadsheets, whose header must be looked for: any separator, titles above it, empty rows."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
import python_calamine

from speaker_platform.corpora.corpus import PROBLEM
from speaker_platform.corpora.endings import SPREADSHEET_ENDINGS
from speaker_platform.corpora.tables.table import (
    Aliases,
    Table,
    missing_columns,
    our_names,
    read_lines,
    refuse_repeated_names,
    with_places,
)
from speaker_platform.corpora.text import column_name, excerpt
from speaker_platform.errors import PlatformError

_SPACES = " "
_SEPARATORS = ("\t", ",", ";", "|", _SPACES)
_HEADER_WITHIN = 100
_ROWS_AT_ONCE = 50_000
# The speaker tables of LibriSpeech, LibriTTS and VCTK end in such a column, with their own separator unquoted in it.
_PROSE_COLUMNS = ("name", "subset_name", "region", "comments")

Row = tuple[int, list[str]]


class _BadQuotes(PlatformError):
    pass


def read_grid(
    path: Path,
    headers: Sequence[Sequence[str]],
    aliases: Aliases,
    chosen: Mapping[str, str],
    *,
    optional: Sequence[str] | None = None,
    free_text: bool = False,
) -> Table:
    """The rows under the first line that has all the columns of one of `headers`, which are tried in turn."""
    closest: list[str] = []
    faults: list[_BadQuotes] = []
    for required in headers:
        for separator, rows in _readings(path, free_text):
            for cells in _first_rows(rows, faults):
                found = [column_name(cell) for cell in cells]
                names = our_names(found, aliases, chosen)
                if set(required) <= set(names):
                    kept = [name for name in names if name and (optional is None or name in (*required, *optional))]
                    refuse_repeated_names(kept, path)
                    if not free_text and separator in ("\t", "|", _SPACES) and found[-1] in _PROSE_COLUMNS:
                        rows = _joining_last_cells(rows, len(cells), separator)
                    records = _records(path, rows, cells, [names.index(name) for name in kept], free_text)
                    table = _collect(records, kept, free_text)
                    return Table(with_places(table, path, "line" if separator else "row"), tuple(filter(None, found)))
                closest = max(closest, names, key=lambda names: (len(set(required) & set(names)), len(names)))
    raise faults[0] if faults else missing_columns(path, headers[-1], aliases, closest)


def _first_rows(rows: Iterator[Row], faults: list[_BadQuotes]) -> Iterator[list[str]]:
    """Quotes may look wrong only because the separator is, so such a fault is kept until all have been tried."""
    try:
        for _, cells in islice(rows, _HEADER_WITHIN):
            yield cells
    except _BadQuotes as fault:
        faults.append(fault)


def _readings(path: Path, free_text: bool) -> Iterator[tuple[str | None, Iterator[Row]]]:
    """The ways in which the file might be a table: each sheet, or each separator."""
    if path.suffix.lower() not in SPREADSHEET_ENDINGS:
        for separator in _SEPARATORS:
            yield separator, _text_rows(path, separator, quoted=not (free_text and separator == "\t"))
        return
    try:
        book = python_calamine.CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            yield None, enumerate(([_cell_text(cell) for cell in row] for row in sheet), start=1)
    except python_calamine.CalamineError as error:
        raise PlatformError(f"{path} cannot be read as a {path.suffix} file: {excerpt(str(error))}") from None


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _text_rows(path: Path, separator: str, quoted: bool) -> Iterator[Row]:
    lines = read_lines(path)
    if separator == _SPACES or not quoted:
        for number, line in enumerate(lines, start=1):
            yield number, line.split(None if separator == _SPACES else separator)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            # A quote left open swallows the rows after it, separators and all.
            if reader.line_num > number and any(_holds_rows(cell, separator, len(cells)) for cell in cells):
                raise csv.Error("a quote is opened and not closed")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(f"{path}, line {number}: {error}. Check the quotes on that line.") from None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(width - 1, 1) for line in cell.splitlines()[1:])


def _joining_last_cells(rows: Iterator[Row], width: int, separator: str) -> Iterator[Row]:
    for number, cells in rows:
        yield number, [*cells[: width - 1], separator.join(cells[width - 1 :])]


def _records(
    path: Path, rows: Iterator[Row], header: list[str], places: list[int], free_text: bool
) -> Iterator[tuple[int, tuple[str, ...]]]:
    width = len(header)
    for number, cells in rows:
        problem = ""
        if len(cells) > width and "".join(cells[width:]).strip():
            problem = "the row has more cells than the header"
            if not free_text:
                row = excerpt(" | ".join(cells))
                raise PlatformError(f"{path}, line {number}: {problem} ({row}). Quote any cell that holds a separator.")
        cells += [""] * (width - len(cells))
        record = [cells[place].strip() for place in places]
        if any(record) and cells != header:
            yield number, (*record, problem)


def _collect(records: Iterator[tuple[int, tuple[str, ...]]], kept: list[str], free_text: bool) -> pd.DataFrame:
    columns = [*kept, PROBLEM]
    # In batches, because a million rows take several times more memory as Python strings than in a table.
    parts = [pd.DataFrame(columns=columns, dtype=str)]
    while batch := dict(islice(records, _ROWS_AT_ONCE)):
        parts.append(pd.DataFrame(list(batch.values()), index=list(batch), columns=columns, dtype=str))
    table = pd.concat(parts)
    if not free_text:
        return table.drop(columns=PROBLEM)
    # A spreadsheet adds quotes even to a format that has none.
    return table.assign(**{name: table[name].str.strip('"') for name in kept})
