"""The loader that MLflow's pyfunc flavour calls. MLflow finds it by name; nothing here imports MLflow.

A file that cannot be used gets an `error` in its row. Only a request that is malformed or over a limit raises. A server
answers any exception with status 400 and the name of its class, so each name says what is wrong.
"""

import base64
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from speaker_trainers.inference.embeddings import about_embeddings, predict_embeddings
from speaker_trainers.inference.ensemble import stored_card
from speaker_trainers.inference.exported import ExportedModel, usual_threads
from speaker_trainers.inference.listening import Recording
from speaker_trainers.inference.recordings import RecordingResult, predict_recordings
from speaker_trainers.inference.rows import Answers, column_types, flatten

if TYPE_CHECKING:
    from speaker_trainers.inference.profiler import Profiler

# For audio that is given as bytes, as a server gives it. The first two are totals over one call.
MOST_BYTES, MOST_FILES = 25_000_000, 100
# Of each file: a small compressed one can hold days of audio.
LONGEST_SECONDS = 600
_PART_FIELDS = ("start", "end", "channel")
# Far beyond any recording, and small enough for a decoder to count in samples.
_LARGEST_FIELD = 1e7


class NotAudioBytes(ValueError):
    """A request holds something other than audio files' bytes, their base64 text or `pathlib.Path`s."""


class NotEmbeddings(ValueError):
    """A request to a model of precomputed embeddings holds something other than arrays of numbers."""


class ImpossibleSegment(ValueError):
    """A row's `start`, `end` or `channel` cannot name a part of any recording."""


class RequestTooLarge(ValueError):
    """A request has more files, or more bytes of audio, than one call takes."""


class PyfuncModel:
    """A registered model as MLflow loads and serves it: a row of answers for each audio file or embedding."""

    def __init__(self, path: Path) -> None:
        """`path` is an ensemble's folder, or an exported file."""
        self.profiler: Profiler | ExportedModel
        if path.is_file():
            self.profiler = ExportedModel(path, usual_threads())
            self._answers = Answers(self.profiler.ensemble, self.profiler.metadata["card"])
        else:
            from speaker_trainers.inference import profiler  # An export is served without torch.

            self.profiler = profiler.Profiler(path)
            self._answers = Answers(self.profiler.ensemble, stored_card(path))

    def predict(self, model_input: object, params: dict[str, Any] | None = None) -> pd.DataFrame:
        width = self.profiler.ensemble.embedding_width
        if width and not isinstance(self.profiler, ExportedModel):
            vectors = _vectors(model_input, width)
            return self._table(predict_embeddings(self.profiler, vectors.tolist()), vectors.index, [])
        table = _as_table(model_input)
        recordings = _recordings(table)
        sizes = [len(each.source) for each in recordings if isinstance(each.source, bytes)]
        if sum(sizes) > MOST_BYTES or len(sizes) > MOST_FILES:
            raise RequestTooLarge(
                f"{len(sizes):,} files of {sum(sizes):,} bytes; one call takes {MOST_FILES} files and "
                f"{MOST_BYTES:,} bytes. A pathlib.Path has no limit."
            )
        return self._table(predict_recordings(self.profiler, recordings), table.index, ["speech_seconds"])

    def _table(self, results: list[RecordingResult], index: pd.Index, lengths: list[str]) -> pd.DataFrame:
        targets = self.profiler.ensemble.targets
        rows = [flatten(self._answers.whole([each]), targets) for each in results]
        answers = pd.DataFrame(rows, index=index, columns=[*column_types(targets), *lengths, "warnings", "error"])
        if any(row["error"] for row in rows):
            # A server would write an empty cell as NaN, which is not JSON.
            return answers.astype(object).where(answers.notna(), None)
        return answers


def _as_table(given: object) -> pd.DataFrame:
    """The signature names no input, since MLflow would then refuse a plain list or else drop `channel`."""
    given = _plain(given)
    if isinstance(given, Mapping):
        has_columns = any(isinstance(value, list | pd.Series) for value in given.values())
        given = given if has_columns else [given]
    elif not isinstance(given, list | tuple | pd.Series | pd.DataFrame):
        given = [given]
    try:
        return pd.DataFrame(given)
    except (ValueError, TypeError) as error:
        raise NotAudioBytes(f"expected a list or table of audio files: {error}") from None


def _vectors(given: object, width: int) -> pd.Series:
    """From one vector, a list or matrix of them, or a table with a column `embedding` or a column for each value."""
    given, index = _plain(given), None
    if isinstance(given, pd.DataFrame | pd.Series):
        index = given.index
        rows = given["embedding"] if isinstance(given, pd.DataFrame) and "embedding" in given else given
        given = [_plain(row) for row in np.asarray(rows)]
    if isinstance(given, Mapping):
        given = given.get("embedding")
    if isinstance(given, list | tuple) and given and isinstance(given[0], Real):
        given, index = [given], None
    if isinstance(given, list | tuple):
        given = [each.get("embedding") if isinstance(each, Mapping) else each for each in given]
    if not isinstance(given, list) or any(map(_is_text_or_bytes, given)):
        raise NotEmbeddings(f"this model {about_embeddings(width)}: give each as a list of numbers")
    return pd.Series(given, index=index, dtype=object)


def _is_text_or_bytes(row: object) -> bool:
    """As audio would be, alone or in a table's row."""
    return isinstance(row, str | bytes) or (isinstance(row, list) and any(isinstance(x, str | bytes) for x in row))


def _plain(value: Any) -> Any:
    """A server wraps the values of `inputs` in arrays."""
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _recordings(table: pd.DataFrame) -> list[Recording]:
    """The audio is in the column `audio`, or else the first that is not `start`, `end` or `channel`."""
    column = "audio" if "audio" in table else next((name for name in table if name not in _PART_FIELDS), None)
    recordings = []
    for number, row in enumerate(table.to_dict("records")):
        source = _source(number, row.get(column))
        start, end, channel = (_field(number, name, row.get(name)) for name in _PART_FIELDS)
        if end is not None and end <= (start or 0):
            raise ImpossibleSegment(f"row {number}: end must come after start, not at {end:g}")
        if channel is not None and not channel.is_integer():
            raise ImpossibleSegment(f"row {number}: channel must be a whole number, not {channel:g}")
        longest = LONGEST_SECONDS if isinstance(source, bytes) else None
        if longest and start and start > longest:
            raise ImpossibleSegment(f"row {number}: start must be within {longest} seconds, not {start:g}")
        recordings.append(Recording(source, start, end, None if channel is None else int(channel), longest=longest))
    return recordings


def _field(number: int, name: str, value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if pd.isna(value) is True or value == "":
            return None
        if 0 <= float(value) <= _LARGEST_FIELD:
            return float(value)
    raise ImpossibleSegment(f"row {number}: {name} must be a number from 0 up, not {value!r:.60}")


def _source(number: int, value: object) -> bytes | Path:
    """Text is never a path: a served model must not open files that a request names."""
    if isinstance(value, str | bytes):
        # No audio file is valid base64. Tools such as `base64` break it into lines.
        with suppress(ValueError):
            text = value.encode() if isinstance(value, str) else value
            return base64.b64decode(text.translate(None, b"\r\n"), validate=True)
    if isinstance(value, bytes | Path):
        return value
    raise NotAudioBytes(f"row {number}: expected an audio file's bytes or a pathlib.Path, not {value!r:.60}")


def _load_pyfunc(data_path: str) -> PyfuncModel:
    return PyfuncModel(Path(data_path))
