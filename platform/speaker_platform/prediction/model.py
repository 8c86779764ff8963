"""A loaded model, and its answers as rows."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.home import Home
from speaker_platform.prediction.inputs import Clip, find_inputs
from speaker_platform.prediction.running import load_profiler, predict_clips
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.fetching import model_folder
from speaker_platform.tracking.resolving import resolve
from speaker_trainers.inference.recordings import RecordingResult, mean_profile
from speaker_trainers.inference.rows import column_types, flatten

Row = dict[str, Any]
Paths = str | Path | Sequence[str | Path]


class Model:
    """A registered model, loaded and ready to predict."""

    def __init__(self, name: str, home: Home, *, trust_code: bool = False) -> None:
        """`trust_code` lets the model run Python code that none of this home's searches has run."""
        self.name, self._home = name, home
        downloaded = ExitStack()
        weakref.finalize(self, downloaded.close)
        self.reference = resolve(name, home, wanted="model")
        self.folder = downloaded.enter_context(model_folder(self.reference.model_location(), self.reference.store))
        self.profiler = load_profiler(self.folder, name, trust_code=trust_code)
        self.targets = self.profiler.ensemble.targets

    @property
    def card(self) -> ModelCard:
        return ModelCard.beside(self.folder)

    def predict(self, paths: Paths, *, per_speaker: bool = False) -> pd.DataFrame:
        """A row per file or speaker. `paths` are audio files, folders or tables. See `error` for unusable ones."""
        inputs = find_inputs([paths] if isinstance(paths, str | Path) else paths, self._home, per_speaker=per_speaker)
        table = self.table(self.rows(inputs.clips, self.predict_clips(inputs.clips), per_speaker=per_speaker))
        table.attrs["passed_over"] = inputs.passed_over
        return table

    def predict_clips(self, clips: Sequence[Clip]) -> list[RecordingResult]:
        return predict_clips(self.profiler, clips, HeadFiles())

    def rows(self, clips: Sequence[Clip], results: Sequence[RecordingResult], *, per_speaker: bool) -> list[Row]:
        if not per_speaker:
            return [clip.identity | self._answer([each]) for clip, each in zip(clips, results, strict=True)]
        by_speaker: dict[str, list[RecordingResult]] = defaultdict(list)
        for clip, each in zip(clips, results, strict=True):
            by_speaker[clip.speaker].append(each if clip.speaker else RecordingResult(problem="no speaker"))
        rows = []
        for speaker, own in by_speaker.items():
            unusable = sum(bool(each.problem) for each in own)
            rows.append({"speaker": speaker, "clips": len(own) - unusable, "unusable": unusable} | self._answer(own))
        return rows

    def table(self, rows: Sequence[Row]) -> pd.DataFrame:
        answers = [*column_types(self.targets), "seconds", "synthetic_model", "error"]
        names = ("path", "speaker", "start", "end", "channel", "clips", "unusable")
        given = [name for name in names if name not in answers and any(name in row for row in rows)]
        flat = [row if "error" in row else row | flatten(row, self.targets) | {"error": ""} for row in rows]
        return pd.DataFrame(flat, columns=[*given, *answers])

    def _answer(self, results: Sequence[RecordingResult]) -> Row:
        if usable := [each for each in results if not each.problem]:
            answer = mean_profile(self.profiler, usable) | {"seconds": round(sum(each.seconds for each in usable), 3)}
        else:
            answer = dict.fromkeys(self.targets) | {"error": results[0].problem}
        return answer | {"synthetic_model": self.profiler.ensemble.synthetic}
