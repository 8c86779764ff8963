"""From audio to a speaker's profile, with a registered model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speaker_trainers.arrays import namespace
from speaker_trainers.audio.decoding import Audio
from speaker_trainers.features.extraction import ClipFeatures
from speaker_trainers.inference.ensemble import UNFAMILIARITY, Ensemble, Outputs
from speaker_trainers.inference.familiarity import Familiarity, summary_of
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import Speakers, TrainedModel
from speaker_trainers.parts import open_model_files


class Profiler:
    """A registered model, loaded from its folder: a `SpeakerModel`, and the calibration of its outputs."""

    detector = None

    def __init__(self, folder: Path, verdicts: Path | None = None, *, trust_code: bool = False) -> None:
        """`verdicts` is where the GPU's self-check may be remembered. `trust_code` lets someone else's code run."""
        self.ensemble = Ensemble.load(folder)
        self.familiarity = Familiarity.load(folder)
        self.user_files = open_model_files(folder, trust_code=trust_code)
        folders = [Ensemble.member_folder(folder, number) for number in range(len(self.ensemble.shares))]
        with self.user_files.in_use():
            self.model = SpeakerModel([TrainedModel.load(each) for each in folders], self.ensemble.shares, verdicts)

    def outputs(self, clips: Sequence[Audio], speakers: Speakers = None) -> Outputs:
        """Each task's outputs, and UNFAMILIARITY if the model can tell."""
        seconds = None
        if self.familiarity and self.familiarity.depends_on_length:
            seconds = np.array([clip.speech.seconds or clip.seconds for clip in clips])
        return self.outputs_from(self.features(clips), speakers, seconds)

    def features(self, clips: Sequence[Audio]) -> list[ClipFeatures]:
        """The costly half of `outputs`: each clip's frozen features."""
        with self.user_files.in_use():
            return self.model.frozen(self.model.preprocess(clip) for clip in clips)

    def outputs_from(
        self, features: Sequence[ClipFeatures], speakers: Speakers = None, speech_seconds: np.ndarray | None = None
    ) -> Outputs:
        """The other half. Without `speech_seconds`, clips must be as near the training speech as long ones are."""
        with self.user_files.in_use():
            blended = self.model.trained(features, speakers)
        return self.finish(blended, features, speech_seconds)

    def finish(self, blended: Outputs, features: Sequence[ClipFeatures], speech_seconds: np.ndarray | None) -> Outputs:
        """What follows the blend. Export runs this too: see `speaker_trainers.arrays`."""
        # Each member keeps to its own range, but an adapted model adds a correction to them.
        outputs = {task: self.ensemble.targets[task].within_range(values) for task, values in blended.items()}
        if self.familiarity and features:
            extraction = self.model.members[self.familiarity.member].description.config.extractions()[0]
            rows = [summary_of(clip[extraction], extraction) for clip in features]
            summaries = namespace(rows[0]).stack(rows)
            outputs[UNFAMILIARITY] = self.familiarity.unfamiliarity(summaries, speech_seconds)
        return outputs
