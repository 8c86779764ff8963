"""From audio to a speaker's profile, with a registered model."""

from collections.abc import Sequence
from pathlib import Path

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.features.extraction import ClipFeatures
from speaker_trainers.inference.ensemble import Ensemble, Outputs
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import Speakers, TrainedModel
from speaker_trainers.parts import open_model_files


class Profiler:
    """A registered model, loaded from its folder: a `SpeakerModel`, and the calibration of its outputs."""

    def __init__(self, folder: Path, verdicts: Path | None = None, *, trust_code: bool = False) -> None:
        """`verdicts` is where the GPU's self-check may be remembered. `trust_code` lets someone else's code run."""
        self.ensemble = Ensemble.load(folder)
        self.user_files = open_model_files(folder, trust_code=trust_code)
        folders = [Ensemble.member_folder(folder, number) for number in range(len(self.ensemble.shares))]
        with self.user_files.in_use():
            self.model = SpeakerModel([TrainedModel.load(each) for each in folders], self.ensemble.shares, verdicts)

    def outputs(self, clips: Sequence[Audio], speakers: Speakers = None) -> Outputs:
        return self.outputs_from(self.features(clips), speakers)

    def features(self, clips: Sequence[Audio]) -> list[ClipFeatures]:
        """The costly half of `outputs`: each clip's frozen features."""
        with self.user_files.in_use():
            return self.model.frozen(self.model.preprocess(clip) for clip in clips)

    def outputs_from(self, features: Sequence[ClipFeatures], speakers: Speakers = None) -> Outputs:
        with self.user_files.in_use():
            return self.model.trained(features, speakers)
