"""The one description of a trial. Imports nothing heavier than pydantic, so that spaces are checked quickly."""

from speaker_trainers.config.features import AudioConfig, Extraction, FeatureConfig, LengthConfig
from speaker_trainers.config.model import ModelConfig
from speaker_trainers.config.training import TaskConfig, TrainingConfig
from speaker_trainers.config.trial import TrialConfig

__all__ = [
    "AudioConfig",
    "Extraction",
    "FeatureConfig",
    "LengthConfig",
    "ModelConfig",
    "TaskConfig",
    "TrainingConfig",
    "TrialConfig",
]
