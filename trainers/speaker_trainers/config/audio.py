"""Settings of the waveform: its preprocessing, and the altered copies of it that augment training."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from speaker_trainers.config.section import FieldError, Section

# `audio/views.py` makes them.
View = Literal["short", "noisy", "babble", "reverberant", "telephone"]
VIEWS: tuple[View, ...] = get_args(View)


class AudioConfig(Section):
    """The steps run in this order. 0 turns a step off."""

    sample_rate: int = Field(default=16_000, ge=8_000, le=48_000)
    # Keeps only what the speech detector finds. A clip in which it finds nothing is kept whole.
    speech_only: bool = False
    # Takes away the offset and brings the clip to one level, over a faint noise that hides its own rounding.
    normalize_level: bool = False
    # Samples closer to the mean than this many deviations are dropped.
    silence_threshold: float = Field(default=0.0, ge=0, le=0.5)
    pre_emphasis: float = Field(default=0.0, ge=0, le=1)
    low_pass_hz: int = Field(default=0, ge=0)
    normalize_energy: bool = False

    @model_validator(mode="after")
    def _check_low_pass(self) -> Self:
        if self.low_pass_hz and not 100 <= self.low_pass_hz < self.sample_rate / 2:
            message = f"must be 0, or from 100 to below half the sample rate of {self.sample_rate}"
            raise FieldError("low_pass_hz", f"{message}, not {self.low_pass_hz}")
        return self


class Alteration(Section):
    """One way to make an altered copy of a clip."""

    kind: Literal["speed", "pitch", "stretch", "noise"] | View
    # A factor for speed and stretch, semitones for pitch, the signal-to-noise ratio in dB for noise. A view has none.
    amount: float = 0.0

    @property
    def is_view(self) -> bool:
        return self.kind in VIEWS


class AugmentationConfig(Section):
    """Applies to training rows only. 0 turns each off."""

    # Adds five cached parts of each clip: a short one, and one each in noise, in babble, in a room and by telephone.
    views: bool = False
    # Each adds two cached copies of the audio, altered up and down by this much.
    speed: float = Field(default=0.0, ge=0, le=0.5)
    pitch_semitones: float = Field(default=0.0, ge=0, le=12)
    stretch: float = Field(default=0.0, ge=0, le=0.5)
    # Adds one copy with white noise.
    noise_snr_db: float = Field(default=0.0, ge=0, le=80)
    # The chance that a view or altered copy stands in for its clip. For ridge, the views' weight beside their clip's.
    altered_share: float = Field(default=0.5, gt=0, le=1)
    # SpecAugment: the widest mask, as a share of a clip's frames or channels.
    time_mask: float = Field(default=0.0, ge=0, le=0.5)
    frequency_mask: float = Field(default=0.0, ge=0, le=0.5)
    # The parameter of the beta distribution that mixing shares come from.
    mixup: float = Field(default=0.0, ge=0, le=100)
    # How far a partner may lie, as a share of the training rows sorted by a regression label.
    mixup_reach: float = Field(default=0.1, gt=0, le=1)

    def unused_fields(self) -> dict[str, str]:
        unused = {}
        if not (self.views or self.speed or self.pitch_semitones or self.stretch or self.noise_snr_db):
            unused["altered_share"] = "with views, speed, pitch_semitones, stretch or noise_snr_db"
        if not self.mixup:
            unused["mixup_reach"] = "with mixup"
        return unused

    def alterations(self) -> list[Alteration]:
        both_ways = (("speed", 1, self.speed), ("pitch", 0, self.pitch_semitones), ("stretch", 1, self.stretch))
        amounts = [(kind, same + sign * change) for kind, same, change in both_ways if change for sign in (-1, 1)]
        amounts += [("noise", self.noise_snr_db)] if self.noise_snr_db else []
        altered = [Alteration.model_validate({"kind": kind, "amount": amount}) for kind, amount in amounts]
        return altered + [Alteration(kind=view) for view in VIEWS if self.views]
