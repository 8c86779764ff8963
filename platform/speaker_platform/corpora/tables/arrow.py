"""Parquet and Arrow files as tables of text, with the features that Hugging Face's `datasets` adds to them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.tables.table import row_names, with_places
from speaker_platform.corpora.text import column_name, excerpt, some
from speaker_platform.errors import PlatformError

try:
    import pyarrow
    import pyarrow.compute
    import pyarrow.ipc
    import pyarrow.parquet
    from pyarrow import types
except ModuleNotFoundError:
    # The light runtime reads every other kind of table without it.
    pyarrow = None

_AUDIO_NAME = re.compile(r"audio|wav|flac|mp3|speech|sound|voice|recording|^bytes$")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLIPS_AT_ONCE = 32


def read_arrow(path: Path, chosen_audio: str | None) -> tuple[pd.DataFrame, str | None]:
    """The rows, and the column that holds the audio itself, if any. Its cells are the clips' names.

    No audio is read. A nested field becomes a column such as `speaker_id`; lists and other bytes are passed over.
    """
    with _reading(path):
        schema = _schema(path)
        audio = _audio_field(schema, path, chosen_audio)
        others = [field for field in schema if audio is None or field.name != audio.name]
        wanted = [name for field in others for name in _leaves(field) if not name.startswith("__index_level")]
        inner_name = f"{audio.name}.path" if audio else None
        has_names = audio is not None and inner_name in _leaves(audio)
        table = _columns(path, [*wanted, str(inner_name)] if has_names else wanted)
        class_labels = _features(schema, "ClassLabel")
        texts = [_named(_text(table[name]), class_labels.get(name, {}).get("names")) for name in wanted]
        names = [column_name(name) for name in wanted]
        if audio:
            given = _text(table[inner_name]) if has_names else pd.Series([""] * table.num_rows, dtype=str)
            texts.append(given.mask(given == "", row_names(given, path)))
            names.append(column_name(audio.name))
    rows = pd.concat(texts, axis="columns", keys=names) if texts else pd.DataFrame()
    return with_places(rows.set_axis(rows.index + 1), path, "row"), names[-1] if audio else None


def holds_audio(path: Path) -> bool:
    with _reading(path):
        return _audio_field(_schema(path), path, None) is not None


def arrow_lists(path: Path) -> list[str]:
    with _reading(path):
        # A tensor is an extension type that is stored as a list.
        kinds = {field.name: getattr(field.type, "storage_type", field.type) for field in _schema(path)}
        return [
            column_name(name) for name, kind in kinds.items() if types.is_nested(kind) and not types.is_struct(kind)
        ]


def column_cells(path: Path, column: str) -> Iterator[Any]:
    """Each row's cell of a column of audio or arrays, a few at a time, since a file may hold gigabytes."""
    with _reading(path):
        name = next(name for name in _schema(path).names if column_name(name) == column)
        if path.suffix.lower() == ".parquet":
            file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
            batches = file.iter_batches(_CLIPS_AT_ONCE, columns=[name])
        else:
            batches = _mapped(path).select([name]).to_batches(_CLIPS_AT_ONCE)
        for batch in batches:
            yield from batch.column(0).to_pylist()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if pyarrow is None:
        raise PlatformError(f"{path} can only be read with pyarrow. Install the runtime's extra `parquet`.")
    try:
        yield
    # pyarrow reports a damaged page as OSError, and a damaged name as UnicodeDecodeError.
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise PlatformError(f"{path} cannot be read as a {path.suffix} file: {excerpt(str(error), 200)}") from None


def _mapped(path: Path) -> pyarrow.Table:
    """An Arrow file, without copying it. `datasets` writes the stream format, and other programs the file format."""
    content = pyarrow.memory_map(str(path))
    is_stream = content.read(6) != b"ARROW1"
    content.seek(0)
    reader = pyarrow.ipc.open_stream(content) if is_stream else pyarrow.ipc.open_file(content)
    table = reader.read_all()
    # Offsets are taken on trust otherwise, and damaged ones would crash the process.
    table.validate(full=True)
    return table


def _schema(path: Path) -> pyarrow.Schema:
    return pyarrow.parquet.read_schema(path) if path.suffix.lower() == ".parquet" else _mapped(path).schema


def _columns(path: Path, names: Sequence[str]) -> pyarrow.Table:
    if len(set(names)) < len(names):
        raise PlatformError(f"{path}: two of its columns have the same name. Rename or remove one.")
    table = pyarrow.parquet.ParquetFile(path).read(names) if path.suffix.lower() == ".parquet" else _mapped(path)
    while any(types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _is_bytes(kind: pyarrow.DataType) -> bool:
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def _leaves(field: pyarrow.Field) -> list[str]:
    """The dotted names of the fields, at or below this one, that can be written as text."""
    if types.is_struct(field.type):
        return [f"{field.name}.{name}" for inner in field.type for name in _leaves(inner)]
    is_other = types.is_nested(field.type) or isinstance(field.type, pyarrow.BaseExtensionType)
    return [] if is_other or _is_bytes(field.type) or types.is_fixed_size_binary(field.type) else [field.name]


def _audio_field(schema: pyarrow.Schema, path: Path, chosen: str | None) -> pyarrow.Field | None:
    """Images and videos are stored in the same way, so a field must also be declared or named as audio."""
    found, declared = {}, _features(schema, "Audio")
    for field in schema:
        name = column_name(field.name)
        inner = {each.name for each in field.type} if types.is_struct(field.type) else set()
        could_be_audio = "bytes" in inner or {"array", "sampling_rate"} <= inner or _is_bytes(field.type)
        if could_be_audio and (field.name in declared or name == chosen or _AUDIO_NAME.search(name)):
            found[name] = field
    if chosen or "audio" in found:
        return found.get(chosen or "audio")
    if len(found) > 1:
        raise PlatformError(f"{path} may hold audio in {some(found)}. Choose one, as in --column path={min(found)}.")
    return next(iter(found.values()), None)


def _features(schema: pyarrow.Schema, kind: str) -> dict[str, dict[str, Any]]:
    """The columns that `datasets` has declared to be of this kind, with what it says of them."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict) and each.get("_type") == kind}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}


def _text(values: pyarrow.ChunkedArray) -> pd.Series:
    values.validate(full=True)
    if types.is_duration(values.type):
        ticks = values.cast(pyarrow.int64()).cast(pyarrow.float64(), safe=False)
        text = _text(pyarrow.compute.divide(ticks, _PER_SECOND[values.type.unit]))
        return text.mask(text != "", text + " s")
    if types.is_floating(values.type):
        values = pyarrow.compute.if_else(pyarrow.compute.is_nan(values), None, values)
        # Whole numbers with a gap among them are stored as floats, and an ID must not become 1.2e+12.
        with suppress(pyarrow.ArrowInvalid):
            values = values.cast(pyarrow.int64())
    return values.cast(pyarrow.large_string()).fill_null("").to_pandas().astype(str).str.strip()


def _named(text: pd.Series, class_names: object) -> pd.Series:
    """`datasets` stores a ClassLabel as a number, with -1 for a label that is withheld."""
    if not isinstance(class_names, list):
        return text
    names = {"-1": ""} | {str(number): str(name) for number, name in enumerate(class_names)}
    return text.map(names).fillna(text).astype(str)
