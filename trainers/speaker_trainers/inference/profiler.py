"""From audio to a speaker's profile, with a registered model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.inference.calibration import interpret
from speaker_trainers.inference.ensemble import Ensemble, Outputs, blend
from speaker_trainers.inference.model import Speakers, TrainedModel
from speaker_trainers.training.frames import FrameStore


class Profiler:
    """A registered model, loaded from its folder. `verdicts` is where the GPU's self-check may be remembered."""

    def __init__(self, folder: Path, verdicts: Path | None = None) -> None:
        self._verdicts = verdicts
        self.ensemble = Ensemble.load(folder)
        self._members = [TrainedModel.load(Ensemble.member_folder(folder, n)) for n in range(len(self.ensemble.shares))]

    def outputs(self, clips: Sequence[Audio], speakers: Speakers = None) -> Outputs:
        """Members that read the same features share one extraction of them."""
        stores: dict[object, FrameStore] = {}
        outputs = []
        for member in self._members:
            if (extractions := member.description.config.extractions()) not in stores:
                stores[extractions] = member.features(clips, self._verdicts)
            outputs.append(member.outputs_rows(stores[extractions], np.arange(len(clips)), speakers))
        return blend(outputs, self.ensemble.shares)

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
