"""Label files as people really save them: any separator or letter case, titles, empty rows, spreadsheets."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet
import python_calamine

from speaker_platform.corpora.text import column_name, printable
from speaker_platform.errors import PlatformError

SPREADSHEET_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
# Why a row or clip cannot be used, or empty. No column of a user's begins with an underscore.
PROBLEM = "_problem"
_SPACES = " "
_SEPARATORS = ("\t", ",", ";", "|", _SPACES)
_HEADER_WITHIN = 100
_ROWS_AT_ONCE = 50_000

Row = tuple[int, list[str]]
Aliases = Mapping[str, Sequence[str]]


class MissingColumns(PlatformError):
    pass


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError as error:
        near = printable(error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace"))
        raise PlatformError(f'{path} is not UTF-8 text, near "{near}". Save it as UTF-8.') from None


def read_table(
    path: Path,
    required: Sequence[str],
    *,
    aliases: Aliases | None = None,
    optional: Sequence[str] | None = None,
    free_text: bool = False,
) -> pd.DataFrame:
    """Trimmed text cells, indexed by line number, under the first row that names the `required` columns.

    With `optional`, other columns are not kept. With `free_text`, a tab-separated file has no quoting, and a
    row with too many cells is marked in `PROBLEM` instead of being an error.
    """
    aliases = aliases or {}
    closest: list[str] = []
    for rows in _readings(path, free_text):
        for _, cells in islice(rows, _HEADER_WITHIN):
            names = _column_names(cells, aliases)
            if set(required) <= set(names):
                kept = [name for name in names if name and (optional is None or name in (*required, *optional))]
                return _collect(path, rows, cells, names, kept, free_text)
            closest = max(closest, names, key=lambda names: (len(set(required) & set(names)), len(names)))
    missing = ", ".join("/".join([name, *aliases.get(name, ())][:2]) for name in required if name not in closest)
    found = f"The likeliest header has: {', '.join(filter(None, closest))[:200]}." if any(closest) else "It is empty."
    raise MissingColumns(f"{path}: no column named {missing}. {found}")


def by_key(table: pd.DataFrame, key: str, path: Path) -> pd.DataFrame:
    """The table indexed by `key`, whose rows must agree where it repeats."""
    table = table[table[key] != ""].drop_duplicates()
    repeated = table[table.duplicated(key, keep=False)]
    if len(repeated):
        value = repeated[key].iloc[0]
        first, second = repeated.index[repeated[key] == value][:2]
        raise PlatformError(f"{path}, lines {first} and {second}: {value!r} is listed twice with different values.")
    return table.set_index(key)


def _column_names(cells: list[str], aliases: Aliases) -> list[str]:
    names = [column_name(cell) for cell in cells]
    for name, others in aliases.items():
        if name not in names and (other := next((other for other in others if other in names), None)):
            names = [name if each == other else each for each in names]
    return names


def _readings(path: Path, free_text: bool) -> Iterator[Iterator[Row]]:
    """The ways in which the file might be a table: each sheet, or each separator."""
    try:
        if path.suffix.lower() in SPREADSHEET_ENDINGS:
            book = python_calamine.CalamineWorkbook.from_path(path)
            for name in book.sheet_names:
                yield _typed_rows(
                    book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                )
        elif path.suffix.lower() == ".parquet":
            table = pyarrow.parquet.read_table(path)
            names = [name for name in table.column_names if not name.startswith("__index_level")]
            yield _typed_rows([names, *zip(*(table[name].to_pylist() for name in names), strict=True)])
        else:
            for separator in _SEPARATORS:
                yield _text_rows(path, separator, quoted=not (free_text and separator == "\t"))
    except (python_calamine.CalamineError, pyarrow.ArrowException) as error:
        raise PlatformError(f"{path} cannot be read as a {path.suffix} file: {error}") from None


def _typed_rows(rows: Iterable[Sequence[object]]) -> Iterator[Row]:
    for number, row in enumerate(rows, start=1):
        yield number, [_cell_text(cell) for cell in row]


def _cell_text(cell: object) -> str:
    if cell is None or cell != cell:
        return ""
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
        raise PlatformError(f"{path}, line {number}: {error}. Check the quotes on that line.") from None


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(width - 1, 1) for line in cell.splitlines()[1:])


def _collect(
    path: Path, rows: Iterator[Row], header: list[str], names: list[str], kept: list[str], free_text: bool
) -> pd.DataFrame:
    if twice := sorted({name for name in kept if kept.count(name) > 1}):
        raise PlatformError(f"{path}: more than one column is named {twice[0]}. Rename or remove one.")
    records = _records(path, rows, header, [names.index(name) for name in kept], free_text)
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


def _records(
    path: Path, rows: Iterator[Row], header: list[str], places: list[int], free_text: bool
) -> Iterator[tuple[int, tuple[str, ...]]]:
    width = len(header)
    for number, cells in rows:
        problem = ""
        if len(cells) > width and "".join(cells[width:]).strip():
            problem = "the row has more cells than the header"
            if not free_text:
                raise PlatformError(f"{path}, line {number}: {problem}. Quote any cell that holds a separator.")
        cells += [""] * (width - len(cells))
        record = [cells[place].strip() for place in places]
        if any(record) and cells != header:
            yield number, (*record, problem)
