"""The whole config, and the rules between its sections."""

from pydantic import Field

from speaker_trainers.config.features import AudioConfig, Extraction, FeatureConfig, LengthConfig
from speaker_trainers.config.model import ModelConfig
from speaker_trainers.config.section import Section
from speaker_trainers.config.training import TaskConfig, TrainingConfig

# The fields that `all_extractions` reads, as dotted paths or their prefixes. A space gives each a finite set of values.
CACHED_FIELDS = ("audio", "features.kind", "features.mel_bins")


class TrialConfig(Section):
    audio: AudioConfig = Field(default_factory=AudioConfig)
    features: FeatureConfig = Field(default_factory=FeatureConfig)
    length: LengthConfig = Field(default_factory=LengthConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    tasks: dict[str, TaskConfig] = Field(min_length=1)
    training: TrainingConfig = Field(default_factory=TrainingConfig)

    def extractions(self) -> tuple[Extraction, ...]:
        """What the network reads. All have the same frames."""
        return (Extraction(audio=self.audio, kind="mel", mel_bins=self.features.mel_bins),)

    def all_extractions(self) -> tuple[Extraction, ...]:
        """What the cache must hold to train it."""
        return self.extractions()

    @property
    def window_frames(self) -> int:
        return round(self.length.seconds * self.extractions()[0].frames_per_second)
