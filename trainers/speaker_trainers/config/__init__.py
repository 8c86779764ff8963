"""The one description of a trial. Imports nothing heavier than pydantic, so that spaces are checked quickly."""

from speaker_trainers.config.audio import Alteration, AudioConfig, AugmentationConfig
from speaker_trainers.config.extraction import Extraction
from speaker_trainers.config.features import FeatureConfig, LengthConfig
from speaker_trainers.config.model import ModelConfig
from speaker_trainers.config.training import TaskConfig, TrainingConfig
from speaker_trainers.config.trial import TrialConfig

__all__ = [
    "Alteration",
    "AudioConfig",
    "AugmentationConfig",
    "Extraction",
    "FeatureConfig",
    "LengthConfig",
    "ModelConfig",
    "TaskConfig",
    "TrainingConfig",
    "TrialConfig",
]
