"""The loader that MLflow's pyfunc flavour calls. MLflow finds it by name; nothing here imports MLflow.

A server answers any exception with status 400 and the name of its class, so each name says what is wrong.
"""

import base64
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_trainers.audio.decoding import UnusableAudio
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.inference.recordings import Recording, mean_profile, predict_recordings
from speaker_trainers.inference.rows import column_types, flatten

# For audio that is given as bytes, as a server gives it. The first two are totals over one call.
MOST_BYTES, MOST_FILES = 25_000_000, 100
# Of each file: a small compressed one can hold days of audio.
LONGEST_SECONDS = 600


class NotAudioBytes(ValueError):
    pass


class RequestTooLarge(ValueError):
    pass


class PyfuncModel:
    def __init__(self, folder: Path) -> None:
        self.profiler = Profiler(folder)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        sources = [_source(number, value) for number, value in enumerate(model_input.iloc[:, 0])]
        sizes = [len(source) for source in sources if isinstance(source, bytes)]
        if sum(sizes) > MOST_BYTES or len(sizes) > MOST_FILES:
            raise RequestTooLarge(
                f"{len(sizes):,} files of {sum(sizes):,} bytes; one call takes {MOST_FILES} files and "
                f"{MOST_BYTES:,} bytes. A pathlib.Path has no limit."
            )
        recordings = [Recording(each, longest=LONGEST_SECONDS if isinstance(each, bytes) else None) for each in sources]
        rows, targets = [], self.profiler.ensemble.targets
        for number, result in enumerate(predict_recordings(self.profiler, recordings)):
            if result.problem:
                raise UnusableAudio(f"row {number}: {result.problem}")
            rows.append(flatten(mean_profile(self.profiler, [result]), targets))
        return pd.DataFrame(rows, index=model_input.index, columns=list(column_types(targets)))


def _source(number: int, value: object) -> bytes | Path:
    """Text is never a path: a served model must not open files that a request names."""
    if isinstance(value, str | bytes):
        # A server decodes base64 itself for `dataframe_records`, but not for `inputs`. No audio file is valid base64.
        with suppress(ValueError):
            return base64.b64decode(value, validate=True)
    if isinstance(value, bytes | Path):
        return value
    raise NotAudioBytes(f"row {number}: expected an audio file's bytes or a pathlib.Path, not {value!r:.60}")


def _load_pyfunc(data_path: str) -> PyfuncModel:
    return PyfuncModel(Path(data_path))
