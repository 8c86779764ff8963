"""From audio to a speaker's profile, with a registered model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.inference.calibration import interpret
from speaker_trainers.inference.ensemble import Ensemble, Outputs, blend
from speaker_trainers.inference.model import TrainedModel


class Profiler:
    def __init__(self, folder: Path) -> None:
        self.ensemble = Ensemble.load(folder)
        self._members = [TrainedModel.load(Ensemble.member_folder(folder, n)) for n in range(len(self.ensemble.shares))]

    def outputs(self, clips: Sequence[Audio]) -> Outputs:
        return blend([member.outputs(clips) for member in self._members], self.ensemble.shares)

    def read(self, outputs: Outputs) -> list[dict[str, Any]]:
        """Per row, each task's label, with `TASK_probabilities` by class or the 90% `TASK_interval`."""
        profiles: list[dict[str, Any]] = [{} for _ in next(iter(outputs.values()))]
        for task, target in self.ensemble.targets.items():
            reading = interpret(target, self.ensemble.calibration[task], outputs[task])
            for profile, label, detail in zip(profiles, reading.labels, reading.detail.tolist(), strict=True):
                profile[task] = label
                if target.classes:
                    profile[f"{task}_probabilities"] = dict(zip(target.classes, detail, strict=True))
                else:
                    profile[f"{task}_interval"] = detail
        return profiles
