"""A registered model: one or more trained networks, their parts in each task, and a calibration.

Its folder holds `ensemble.json`, each member under `members/N`, their encoders beside them, any files of the user's
under `parts`, and its `Familiarity`. Needs no torch.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from speaker_trainers.arrays import as_float
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.speech import Speech, find_sound
from speaker_trainers.inference.calibration import interpret
from speaker_trainers.inference.formats import MODEL_FORMAT, read_versioned
from speaker_trainers.tasks.targets import Target

ENSEMBLE_FILE, CARD_FILE = "ensemble.json", "card.json"
# The detector was made for real voices. It is unsure of many generated ones, but far surer that noise is no voice.
LEAST_PEAK_OF_SYNTHETIC_VOICE = 0.2

# Per task, [clips, outputs]: class probabilities, or one column in the label's units.
Outputs = dict[str, np.ndarray]
# A further key of a registered model's outputs, unless it is of format 1: [clips, 1], each clip's distance from the
# training speech as a multiple of the limit. Above 1, the clip is unfamiliar. No task's name starts with `_`.
UNFAMILIARITY = "_unfamiliarity"


class Ensemble(BaseModel):
    """What `ensemble.json` holds: the tasks, each member's share in them, and how to read their outputs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = MODEL_FORMAT
    targets: dict[str, Target]
    shares: list[dict[str, float]]
    calibration: dict[str, dict[str, Any]]
    # Whether it was trained on generated voices, and so says nothing about real ones.
    synthetic: bool
    # False if the speech detector missed many of its training clips, and so cannot judge what the model is given.
    needs_speech: bool = True
    # How many values each precomputed embedding has, if the model reads those. 0 if it reads audio.
    embedding_width: int = 0

    def speech_in(self, audio: Audio) -> Speech:
        """What this model takes for speech in a recording. Where that lasts 0 seconds, it must not answer."""
        speech = audio.speech
        may_be_synthetic_voice = self.synthetic and speech.peak >= LEAST_PEAK_OF_SYNTHETIC_VOICE
        if may_be_synthetic_voice or not self.needs_speech:
            return find_sound(audio.samples, audio.rate)
        return speech

    def read(
        self, outputs: Outputs, speech_seconds: Sequence[float] | np.ndarray | None = None
    ) -> list[dict[str, Any]]:
        """Per row, each task's label, with `TASK_probabilities` by class or the 90% `TASK_interval`.

        Both are less sure for a row with few `speech_seconds`. Without those, each row counts as a usual clip.
        """
        seconds = None if speech_seconds is None else np.asarray(speech_seconds, float)
        profiles: list[dict[str, Any]] = [{} for _ in next(iter(outputs.values()))]
        for task, target in self.targets.items():
            reading = interpret(target, self.calibration[task], outputs[task], seconds)
            for profile, label, detail in zip(profiles, reading.labels, reading.detail.tolist(), strict=True):
                profile[task] = label
                if target.classes:
                    profile[f"{task}_probabilities"] = dict(zip(target.classes, detail, strict=True))
                else:
                    profile[f"{task}_interval"] = detail
        return profiles

    @staticmethod
    def member_folder(folder: Path, number: int) -> Path:
        return folder / "members" / str(number)

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        return read_versioned(cls, folder / ENSEMBLE_FILE)


def unproven_tasks(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Of a card's scores, the tasks where the model is not shown to beat a guess made without audio."""
    return [task for task, own in scores.items() if not own.get("beats_baseline")]


def baseline_warning(unproven: Sequence[str]) -> str:
    """Empty if there are no such tasks."""
    return f"This model is not shown to beat a guess made without audio for: {', '.join(unproven)}." if unproven else ""


def stored_card(folder: Path) -> bytes:
    """The JSON of the model card in a model's folder. Empty if it cannot be read: a model can predict without."""
    try:
        return (folder / CARD_FILE).read_bytes()
    except OSError:
        return b""


def blend(outputs: Sequence[Outputs], shares: Sequence[Mapping[str, float]]) -> Outputs:
    blended: Outputs = {}
    for member_outputs, member_shares in zip(outputs, shares, strict=True):
        for task, share in member_shares.items():
            blended[task] = blended.get(task, 0.0) + share * as_float(member_outputs[task])
    return blended
