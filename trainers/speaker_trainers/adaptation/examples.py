"""What adaptation learns from: clips and their views, as the model being adapted sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.views import make_view
from speaker_trainers.config import TrialConfig
from speaker_trainers.config.audio import VIEWS
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.extraction import ClipFeatures
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.ensemble import Outputs
from speaker_trainers.inference.familiarity import leading_member, summary_of
from speaker_trainers.inference.listening import WINDOW_SECONDS
from speaker_trainers.inference.model import FeaturesInMemory, SpeakerModel
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.models.network import Network
from speaker_trainers.models.windows import WindowReader, cropped

# A clip as it was recorded, then each of its views.
ROWS_PER_CLIP = 1 + len(VIEWS)
SHORT_VIEW = 1 + VIEWS.index("short")


class NotAdaptable(Exception):
    pass


@dataclass(frozen=True)
class Examples:
    """Some clips, with ROWS_PER_CLIP consecutive rows for each."""

    # What the new heads read.
    inputs: np.ndarray
    # The outputs of the model as it is.
    before: Outputs
    # What `Familiarity` reads.
    summaries: np.ndarray
    speech_seconds: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(
            np.concatenate([part.inputs for part in parts]),
            {task: np.concatenate([part.before[task] for part in parts]) for task in parts[0].before},
            np.concatenate([part.summaries for part in parts]),
            np.concatenate([part.speech_seconds for part in parts]),
        )


class ExampleMaker:
    """Runs a registered model on clips and their views.

    The new heads read the mean and deviation of features that the model makes already, so they add no encoder.
    `template` describes a member with such heads, but for its tasks, and `encoder` is where its encoder lies.
    """

    def __init__(self, profiler: Profiler, verdicts: Path | None = None) -> None:
        self.profiler = profiler
        members, shares = profiler.model.members, profiler.ensemble.shares
        leader = members[leading_member([member.description.config for member in members], shares)]
        self.encoder = leader.encoder
        self.template = ModelDescription(
            config=_linear_config(leader),
            targets=leader.description.targets,
            feature_origin=leader.description.feature_origin,
        )
        self._blank = TrainedModel(self.template, safetensors.torch.save({}), self.encoder)
        self._with_blank = SpeakerModel([*members, self._blank], [*shares, {}], verdicts)
        self._widths: list[int] = []

    def examples(self, clips: Iterable[Audio]) -> Examples:
        """Each clip must hold what the model takes for speech."""
        return Examples.joined([self._of_clip(clip) for clip in clips])

    def features(self, clips: Sequence[Audio]) -> list[ClipFeatures]:
        """All that the old members and the new heads read."""
        with self.profiler.user_files.in_use():
            return self._with_blank.frozen(map(self._with_blank.preprocess, clips))

    def network(self, description: ModelDescription) -> Network:
        """An untrained network for the template with other tasks. Features must have been made, to show their width."""
        config = self._blank.local_config.model_copy(update={"tasks": description.config.tasks})
        with self.profiler.user_files.in_use():
            return Network(config, description.targets, self._widths, pretrained=False).eval()

    def _of_clip(self, clip: Audio) -> Examples:
        ensemble, config = self.profiler.ensemble, self.template.config
        speech = ensemble.speech_in(clip)
        rows = [clip, *(make_view(clip, speech, view, config.audio.sample_rate) for view in VIEWS)]
        features = self.features(rows)
        outputs, extraction = self.profiler.outputs_from(features), config.extractions()[0]
        return Examples(
            self._inputs(features),
            {task: outputs[task] for task in ensemble.targets},
            np.stack([summary_of(each[extraction], extraction) for each in features]),
            np.array([each.speech.seconds or each.seconds for each in rows]),
        )

    @torch.no_grad()
    def _inputs(self, features: Sequence[ClipFeatures]) -> np.ndarray:
        config, store, rows = self.template.config, FeaturesInMemory(features), np.arange(len(features))
        sources = [store[extraction] for extraction in config.extractions()]
        if self._blank.network is None:
            self._widths = [source.width for source in sources]
            self._blank.network = self.network(self.template)
        reader = WindowReader(self._blank.network, sources, store.device, rows, None)
        batches = reader.batches(cropped(config, reader.lengths, rows))
        return torch.cat([reader.network.prepare(*reader.read(batch))[0][:, 0] for batch in batches]).numpy()


def _linear_config(leader: TrainedModel) -> TrialConfig:
    """The leader's front end and features, pooled over the whole clip, under linear heads."""
    config = leader.description.config
    features = config.features.model_dump() | {"normalize": "global", "averaged": False}
    if config.features.layer_use == "mix":
        features["layer_use"] = "all"
    if leader.encoder and not config.reads_statistics:
        # The model holds only those layers of its encoder that stayed frozen.
        depth = EncoderFiles(str(leader.encoder)).held_layers
        if not depth:
            raise NotAdaptable("it keeps no frozen layer of its encoder for new heads to read")
        features["depth"] = depth
        features.pop("tuned_layers", None)
        if "first_layer" in features:
            features["first_layer"] = min(config.features.first_layer, depth)
    return TrialConfig.model_validate(
        {
            "audio": config.audio,
            "features": features,
            "length": {"seconds": WINDOW_SECONDS},
            "model": {"backbone": "mlp", "layers": 0, "pooling": "mean_std"},
            "tasks": {task: {} for task in config.tasks},
            "training": {"optimizer": "ridge"},
        }
    )
