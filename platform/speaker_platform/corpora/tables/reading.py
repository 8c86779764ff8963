"""One way in to every kind of table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE
from speaker_platform.corpora.endings import ARROW_ENDINGS, ending_of
from speaker_platform.corpora.tables.arrow import arrow_lists, column_cells, read_arrow
from speaker_platform.corpora.tables.grids import read_grid
from speaker_platform.corpora.tables.json_records import holds_json, json_cells, json_lists, read_json
from speaker_platform.corpora.tables.table import Aliases, Arrays, Table, aliased, row_names
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file


def read_table(
    path: Path,
    required: Sequence[str],
    *,
    aliases: Aliases | None = None,
    optional: Sequence[str] | None = None,
    free_text: bool = False,
) -> pd.DataFrame:
    """The rows of a corpus's own label file, under the first line that names the `required` columns.

    With `optional`, other columns are not kept. With `free_text`, a tab-separated file has no quoting, and a
    row with too many cells is marked in `PROBLEM` instead of being an error.
    """
    require_real_file(path)
    return read_grid(path, [required], aliases or {}, {}, optional=optional, free_text=free_text).rows


def open_table(path: Path, required: str, *, likely: str, aliases: Aliases, chosen: Mapping[str, str]) -> Table:
    """A user's table in any format, with the column `required`.

    Among the first lines of a text file, one that also names `likely` is taken for the header before one that does not.
    `chosen` maps our names to the columns that the user picked for them.
    """
    require_real_file(path)
    if ending_of(path) in ARROW_ENDINGS:
        rows, audio = read_arrow(path, chosen.get("path"))
        table = aliased(rows, path, required, aliases, {**chosen, "path": audio} if audio else chosen)
        return replace(table, embedded_audio=audio)
    if holds_json(path):
        return aliased(read_json(path), path, required, aliases, chosen)
    return read_grid(path, [[required, likely], [required]], aliases, chosen)


def open_with_arrays(path: Path, column: str, *, aliases: Aliases, chosen: Mapping[str, str]) -> Table:
    """A table whose clips are the arrays in one of its `list_columns`. `rows` has a name for each in `path`."""
    is_arrow = ending_of(path) in ARROW_ENDINGS
    rows = read_arrow(path, column)[0] if is_arrow else read_json(path)
    cells = column_cells if is_arrow else json_cells
    table = aliased(rows.assign(**{column: row_names(rows, path)}), path, "path", aliases, {**chosen, "path": column})
    return replace(table, arrays=Arrays(column, lambda: zip(rows.index, cells(path, column), strict=True)))


def list_columns(path: Path) -> list[str]:
    """The columns that hold lists, which `open_table` passes over."""
    if ending_of(path) in ARROW_ENDINGS:
        return arrow_lists(path)
    return json_lists(path) if holds_json(path) else []


def by_key(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """The table indexed by `key`, whose rows must agree where it repeats."""
    table = table[table[key] != ""]
    if table[key].duplicated().any():
        table = table.drop_duplicates([column for column in table if column != PLACE])
    repeated = table[table.duplicated(key, keep=False)]
    if len(repeated):
        value = repeated[key].iloc[0]
        first, second = repeated[PLACE][repeated[key] == value][:2]
        both = re.sub(r" (\d+)$", r"s \1", first) + f" and {second.rpartition(' ')[2]}"
        raise PlatformError(f"{both}: {value[:80]!r} is listed twice with different values.")
    return table.set_index(key)
