"""A model's answers with their warnings, the same from the command, the Python API and a server. Needs no torch."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from speaker_trainers.inference.ensemble import UNFAMILIARITY, Ensemble, baseline_warning, unproven_tasks
from speaker_trainers.inference.recordings import MeanOutputs, RecordingResult
from speaker_trainers.tasks.targets import Target

SHORT, UNFAMILIAR, SEVERAL_SPEAKERS, WEAK_MODEL = "short", "unfamiliar", "several_speakers", "weak_model"
WARNINGS = {
    SHORT: "little speech",
    UNFAMILIAR: "unlike the speech that the model learned from",
    SEVERAL_SPEAKERS: "more than one voice; --segments tells them apart",
    WEAK_MODEL: "the model is not shown to beat a guess made without audio",
}
# Speech is short under this share of the length of the corpus's clips, kept between these seconds.
_SHORT_SHARE, _SHORT_SECONDS = 1 / 3, (1.2, 3.0)
# A longer pause ends a segment of the timeline.
_LONGEST_PAUSE_SECONDS = 1.0

Row = dict[str, Any]


class Answers:
    """Words a model's results as rows: each task's label and uncertainty, `speech_seconds`, `warnings` or `error`."""

    def __init__(self, ensemble: Ensemble, card_json: str | bytes) -> None:
        """The model card says how good the model is, and how long its corpus's clips were."""
        self._ensemble = ensemble
        try:
            card = json.loads(card_json)
            clip_seconds = card["data"]["hours"] * 3600 / sum(card["data"]["clips"].values())
            self.baseline_warning = baseline_warning(unproven_tasks(card["scores"]))
            self._is_weak = bool(self.baseline_warning)
        # A model can predict without its card, but nothing then shows that it beats a guess.
        except (ValueError, KeyError, TypeError):
            clip_seconds, self.baseline_warning, self._is_weak = np.inf, "", True
        self.short_seconds = float(np.clip(_SHORT_SHARE * clip_seconds, *_SHORT_SECONDS))

    def whole(self, results: Sequence[RecordingResult]) -> Row:
        """For one recording, or the mean of one speaker's usable ones, each counting once."""
        usable = [each for each in results if not each.problem]
        if not usable:
            nothing = dict.fromkeys(self._ensemble.targets)
            lengths = {} if self._ensemble.embedding_width else {"speech_seconds": 0.0}
            return nothing | lengths | {"warnings": [], "error": results[0].problem}
        if self._ensemble.embedding_width:
            return self._profile(usable, several_speakers=False)
        several_speakers = 2 * sum(each.several_speakers for each in usable) >= len(usable)
        return self._profile(usable, several_speakers=several_speakers) | {
            "seconds": round(sum(each.seconds for each in usable), 3),
            "speech_seconds": round(sum(each.speech_seconds for each in usable), 3),
        }

    def segments(self, result: RecordingResult) -> list[Row]:
        """The timeline of a usable recording. The segments of one turn share its profile, which is the surer for it."""
        rows = []
        for turn in result.turns:
            pauses = turn.stretches[1:, 0] - turn.stretches[:-1, 1]
            for stretches in np.split(turn.stretches, np.flatnonzero(pauses > _LONGEST_PAUSE_SECONDS) + 1):
                start, end = round(float(stretches[0, 0]), 3), round(float(stretches[-1, 1]), 3)
                lengths = {
                    "seconds": round(end - start, 3),
                    "speech_seconds": round(float(np.diff(stretches).sum()), 3),
                }
                rows.append({"start": start, "end": end} | self._profile([turn], several_speakers=False) | lengths)
        return rows

    def _profile(self, parts: Sequence[MeanOutputs], *, several_speakers: bool) -> Row:
        outputs = {name: np.mean([each.outputs[name] for each in parts], axis=0)[None] for name in parts[0].outputs}
        # Averaging short clips does not undo what being short does to each, so it is their mean length that counts.
        seconds = float(np.mean([each.speech_seconds for each in parts]))
        has_length = not self._ensemble.embedding_width
        applies = {
            SHORT: has_length and seconds < self.short_seconds,
            UNFAMILIAR: UNFAMILIARITY in outputs and outputs[UNFAMILIARITY].item() > 1,
            SEVERAL_SPEAKERS: several_speakers,
            WEAK_MODEL: self._is_weak,
        }
        (profile,) = self._ensemble.read(outputs, [seconds] if has_length else None)
        return profile | {"warnings": [name for name in WARNINGS if applies[name]]}


def column_types(targets: Mapping[str, Target]) -> dict[str, type]:
    """The columns that hold a profile in a table."""
    columns: dict[str, type] = {}
    for task, target in targets.items():
        columns[task] = str if target.classes else float
        columns |= {f"{task}_{part}": float for part in (["probability"] if target.classes else ["low", "high"])}
    return columns


def flatten(row: Row, targets: Mapping[str, Target]) -> Row:
    """The row with the columns of `column_types`, or else its error."""
    if "error" in row:
        return row
    values = []
    for task, target in targets.items():
        label = row[task]
        values += [label, *([row[f"{task}_probabilities"][label]] if target.classes else row[f"{task}_interval"])]
    return row | dict(zip(column_types(targets), values, strict=True)) | {"error": ""}
