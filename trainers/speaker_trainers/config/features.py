"""Settings from the audio file up to the backbone's input."""

from typing import Literal, Self

from pydantic import Field, model_validator

from speaker_trainers.config.section import FieldError, Section


class AudioConfig(Section):
    sample_rate: int = Field(default=16_000, ge=8_000, le=48_000)


class Extraction(Section):
    """The costly part of one feature, and so one entry of the cache."""

    audio: AudioConfig
    kind: Literal["mel"]
    mel_bins: int = 64

    @property
    def frames_per_second(self) -> int:
        return 100


class FeatureConfig(Section):
    kind: Literal["mel", "mfcc"] = "mfcc"
    mel_bins: int = Field(default=64, ge=8, le=256)
    mfcc_count: int = Field(default=40, ge=1, le=256)

    def unused_fields(self) -> dict[str, str]:
        return {} if self.kind == "mfcc" else {"mfcc_count": "where kind is mfcc"}

    @model_validator(mode="after")
    def _check_mfcc_count(self) -> Self:
        if self.kind == "mfcc" and self.mfcc_count > self.mel_bins:
            raise FieldError("mfcc_count", f"{self.mfcc_count} MFCCs need as many Mel bins, not {self.mel_bins}")
        return self


class LengthConfig(Section):
    seconds: float = Field(default=5.0, ge=0.25, le=120)
    # The side that is cut off a longer clip. `random` takes the middle when evaluating.
    crop: Literal["left", "right", "random"] = "random"
