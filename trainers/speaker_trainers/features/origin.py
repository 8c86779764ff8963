"""What made a set of features, besides the audio and the settings. Light, because reading a journal imports it."""

from pydantic import BaseModel, ConfigDict

from speaker_trainers.devices.verdict import Precision


class FeatureOrigin(BaseModel):
    """Weights trained on features of one origin are only valid for features of the same origin."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    extraction_version: int
    # What Whisper computes in. Every other extraction is always computed in float32.
    precision: Precision
    # By each encoder's name in the config: its commit on the hub, or the digest of its folder.
    encoders: dict[str, str]
