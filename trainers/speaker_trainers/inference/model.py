"""A whole model as one module, from waveforms to outputs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import Extraction
from speaker_trainers.devices.checking import process_verdict
from speaker_trainers.devices.verdict import Level, Precision, cpu_precision
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import ClipFeatures, Waveform, frozen_features, preprocess_for
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.inference.ensemble import Outputs, blend
from speaker_trainers.inference.trained import Speakers, TrainedModel
from speaker_trainers.models.windows import Frames, StreamedFrames


class SpeakerModel(nn.Module):
    """From waveforms to each task's outputs, in three stages.

    1. `preprocess` resamples and cleans a clip.
    2. `frozen` gives the features that nothing learns from: spectra and frozen encoders' outputs.
    3. `trained` runs each member's network on them, and blends the members.

    A search caches the first two and trains the third. Calling the model runs all three, and whatever several members
    need is computed once.
    """

    def __init__(
        self,
        members: Sequence[TrainedModel],
        shares: Sequence[Mapping[str, float]],
        verdicts: Path | None = None,
    ) -> None:
        """`shares` has each member's part in each task. `verdicts` is where a GPU's self-check may be remembered."""
        super().__init__()
        self.members = cast(Sequence[TrainedModel], nn.ModuleList(members))
        self.shares, self._verdicts = shares, verdicts
        self._local: dict[Extraction, Extraction] = {}
        for member in members:
            self._local = member.local_extractions() | self._local

    @classmethod
    def of(cls, member: TrainedModel) -> "SpeakerModel":
        """One network by itself."""
        return cls([member], [dict.fromkeys(member.description.config.tasks, 1.0)])

    def forward(self, clips: Sequence[Audio], speakers: Speakers = None) -> Outputs:
        return self.trained(self.frozen(self.preprocess(clip) for clip in clips), speakers)

    def preprocess(self, clip: Audio) -> list[Waveform]:
        return preprocess_for(clip, list(self._local.values()))

    def frozen(self, clips: Iterable[Sequence[Waveform]]) -> list[ClipFeatures]:
        """For each preprocessed clip, its features by the extractions that the members' configs name."""
        per_clip = frozen_features(clips, self._encoder_settings())
        return [{named: features[local] for named, local in self._local.items()} for features in per_clip]

    def trained(self, features: Sequence[ClipFeatures], speakers: Speakers = None) -> Outputs:
        source, rows = FeaturesInMemory(features), np.arange(len(features))
        return blend([member.outputs_rows(source, rows, speakers) for member in self.members], self.shares)

    def _encoder_settings(self) -> EncoderSettings:
        """On a GPU if there is one that passes the self-check."""
        if not any(extraction.uses_encoder for extraction in self._local):
            return EncoderSettings()
        device, fastest = "cpu", cpu_precision()
        if torch.cuda.is_available():
            verdict = process_verdict(self._verdicts)
            if verdict.level != Level.CPU:
                device, fastest = "cuda", verdict.precision
        origins = [member.description.feature_origin for member in self.members]
        return EncoderSettings(device, serving_precision(origins, fastest))


def serving_precision(origins: Iterable[FeatureOrigin | None], fastest: Precision) -> Precision:
    """The precision that the members were trained with if that is the device's fastest, else float32."""
    is_as_trained = all(origin is None or origin.precision == fastest for origin in origins)
    return fastest if is_as_trained else "float32"


class FeaturesInMemory:
    """The features of some clips as a `FrameSource`, with a row for each clip."""

    device = torch.device("cpu")

    def __init__(self, clips: Sequence[ClipFeatures]) -> None:
        self._clips = clips

    def __getitem__(self, extraction: Extraction) -> Frames:
        return StreamedFrames(Ragged.of([clip[extraction] for clip in self._clips]))
