"""JSON as a table: an object per line, a list of objects, or an object of objects whose keys are their `id`."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.endings import JSON_ENDINGS, SPREADSHEET_ENDINGS, ending_of
from speaker_platform.corpora.tables.table import read_lines, with_places
from speaker_platform.corpora.text import column_name, excerpt
from speaker_platform.errors import PlatformError

_ROWS_AT_ONCE = 50_000
# More than this means that values were used as keys, and a table of them would be vast and empty.
_MOST_COLUMNS = 500
_DEEPEST_FIELD = 3
# Numbers stay as they are written, because IDs are text: 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_SPACE = re.compile(r"[\s,:]*")
_column_name = lru_cache(maxsize=4096)(column_name)

Record = tuple[int, dict[str, Any]]


def holds_json(path: Path) -> bool:
    """By its name or, as AudioMNIST's speaker table is JSON in a .txt file, by how it begins."""
    if ending_of(path) in (*JSON_ENDINGS, *SPREADSHEET_ENDINGS):
        return ending_of(path) in JSON_ENDINGS
    return re.match(r'\s*(\[\s*)?\{\s*"', "".join(islice(read_lines(path), 5))) is not None


def read_json(path: Path) -> pd.DataFrame:
    """A nested field becomes a column such as `wav_start`. Lists are passed over."""
    return table_of(((number, flatten(record)) for number, record in read_records(path)), path)


def json_lists(path: Path) -> list[str]:
    records = (record for _, record in islice(read_records(path), 100))
    return sorted({_column_name(key) for record in records for key in record if isinstance(record[key], list)})


def json_cells(path: Path, column: str) -> Iterator[Any]:
    """Each record's value in a column, or None."""
    for _, record in read_records(path):
        yield next((value for key, value in record.items() if _column_name(key) == column), None)


def read_records(path: Path) -> Iterator[Record]:
    """Each object, with the line on which it begins. Numbers are text."""
    lines = ((number, line) for number, line in enumerate(read_lines(path), start=1) if line.strip())
    first = list(islice(lines, 2))
    if first and _begins_a_document(first[0][1], is_only_line=len(first) == 1):
        records = _members("".join(read_lines(path)), path)
    else:
        records = ((number, _decoded(line, path, number)) for number, line in chain(first, lines))
    for number, record in records:
        if not isinstance(record, dict):
            raise PlatformError(f"{path}, line {number}: expected a JSON object, not {excerpt(json.dumps(record))}.")
        yield number, record


def flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, str]:
    cells = {}
    for key, value in record.items():
        name = prefix + _column_name(key)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
            value = value[0]
        if isinstance(value, str):
            cells[name] = value.strip()
        elif isinstance(value, bool):
            cells[name] = str(value).lower()
        elif isinstance(value, dict) and depth < _DEEPEST_FIELD and name != prefix:
            cells |= flatten(value, f"{name}_", depth + 1)
    return cells


def table_of(records: Iterator[tuple[int, dict[str, str]]], path: Path) -> pd.DataFrame:
    """Rows that need not have the same keys, as text with their places."""
    parts, names = [pd.DataFrame()], set[str]()
    while batch := list(islice(records, _ROWS_AT_ONCE)):
        numbers, cells = zip(*batch, strict=True)
        names.update(*cells)
        if len(names) > _MOST_COLUMNS:
            raise PlatformError(f"{path} has over {_MOST_COLUMNS} different keys, so it is not a table.")
        try:
            parts.append(pd.DataFrame(list(cells), index=list(numbers), dtype=str))
        except UnicodeEncodeError as error:
            raise PlatformError(f"{path}: {excerpt(error.object)} holds an escape that is no character.") from None
    # Objects may share a line, so the index is made unique once the places are known.
    return with_places(pd.concat(parts).fillna(""), path).reset_index(drop=True)


def _begins_a_document(line: str, *, is_only_line: bool) -> bool:
    """Whether the file is one list or object that holds the records, and not a record per line."""
    if re.match(r'\s*(\[|\{\s*$|\{\s*"[^"]*"\s*:\s*\{\s*$)', line):
        return True
    try:
        first = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return line.rstrip().endswith(",")
    return is_only_line and isinstance(first, dict) and all(isinstance(value, dict) for value in first.values())


def _decoded(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        near = excerpt(text[max(error.pos - 40, 0) : error.pos + 40])
        number = first_line + error.lineno - 1
        raise PlatformError(f"{path}, line {number}: not JSON ({error.msg.lower()}), near: {near}") from None
    except RecursionError:
        raise PlatformError(f"{path}, line {first_line}: its brackets nest too deeply to be a table.") from None


def _members(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The members of one JSON list or object. `json` keeps no line numbers, so they are decoded one by one."""
    has_keys = isinstance(_decoded(text, path, 1), dict)
    position, line, counted_to = _next_token(text, _next_token(text, 0) + 1), 1, 0
    while text[position] not in "]}":
        line, counted_to = line + text.count("\n", counted_to, position), position
        member, position = _DECODER.raw_decode(text, position)
        if has_keys:
            key = member
            member, position = _DECODER.raw_decode(text, _next_token(text, position))
            member = {"id": key, **member} if isinstance(member, dict) else member
        yield line, member
        position = _next_token(text, position)


def _next_token(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
