"""The loader that MLflow's pyfunc flavour calls. MLflow finds it by name; nothing here imports MLflow."""

from pathlib import Path
from typing import Any

import pandas as pd

from speaker_trainers.audio.decoding import UnusableAudio, decode
from speaker_trainers.inference.profiler import Profiler

AUDIO_COLUMN = "audio"


class PyfuncModel:
    def __init__(self, folder: Path) -> None:
        self.profiler = Profiler(folder)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        rows = []
        for number, source in enumerate(model_input[AUDIO_COLUMN]):
            # Never a string: a served model must not open files that a request names.
            if not isinstance(source, bytes | Path):
                raise ValueError(f"row {number}: expected an audio file's bytes or a pathlib.Path, got {type(source)}")
            try:
                rows += self.profiler.read(self.profiler.outputs([decode(source)]))
            except UnusableAudio as reason:
                raise ValueError(f"row {number}: the audio is {reason}") from None
        return pd.DataFrame(map(self._flatten, rows))

    def _flatten(self, profile: dict[str, Any]) -> dict[str, Any]:
        row = {}
        for task, target in self.profiler.ensemble.targets.items():
            row[task] = profile[task]
            if target.classes:
                row[f"{task}_probability"] = profile[f"{task}_probabilities"][profile[task]]
            else:
                row[f"{task}_low"], row[f"{task}_high"] = profile[f"{task}_interval"]
        return row


def _load_pyfunc(data_path: str) -> PyfuncModel:
    return PyfuncModel(Path(data_path))
