"""Settings from the waveform up to the backbone's input."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from speaker_trainers.config.extraction import PRECOMPUTED, FilterBanks
from speaker_trainers.config.feature_kinds import FRAME_KINDS, FeatureKind, kind_of
from speaker_trainers.config.references import is_function
from speaker_trainers.config.section import FieldError, Section


class FeatureConfig(Section):
    """Which features a network reads.

    Its fields are flat, so that a space can draw each by name. `source` is the kind of features that they describe,
    which says which of them apply.
    """

    kind: str = "mfcc"
    mel_bins: int = Field(default=64, ge=8, le=256)
    mfcc_count: int = Field(default=40, ge=1, le=256)
    # 1 adds the MFCCs' deltas, 2 their delta-deltas too.
    deltas: int = Field(default=0, ge=0, le=2)
    # A Hugging Face name, with an optional `@revision`, a folder, or an ONNX file.
    encoder: str = Field(default="openai/whisper-tiny", min_length=1)
    filter_banks: FilterBanks = "auto"
    # Cuts the encoder after this many layers. 0 keeps them all.
    depth: int = Field(default=0, ge=0, le=64)
    layer_use: Literal["one", "mix", "all"] = "one"
    # Where `mix` and `all` begin.
    first_layer: int = Field(default=0, ge=0, le=64)
    # Where they end. 0 is the last layer.
    last_layer: int = Field(default=0, ge=0, le=64)
    # 0 is the input of the first transformer layer. A number past the last layer means the last.
    layer: int = Field(default=4, ge=0, le=64)
    tuned_layers: int = Field(default=0, ge=0, le=64)
    # All but `none` end with the global standardisation.
    normalize: Literal["global", "none", "clip_mean", "clip", "speaker"] = "global"
    averaged: bool = False

    @property
    def parts(self) -> list[str]:
        return str(self.kind).split("+")

    @property
    def layer_within_depth(self) -> int:
        return min(self.layer, self.depth or self.layer)

    @property
    def source(self) -> FeatureKind:
        return kind_of(self)

    def unused_fields(self) -> dict[str, str]:
        return self.source.unused_fields()

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        parts = kind.split("+")
        known = {part for part in parts if part in FRAME_KINDS or is_function(part)}
        if kind not in ("encoder", PRECOMPUTED) and len(known) < len(parts):
            frames = ", ".join(FRAME_KINDS)
            raise ValueError(
                f"should be encoder, embedding, or any of {frames} and FILE.py:FUNCTION, joined by + without repeats"
            )
        return kind

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if "mfcc" in self.parts and self.mfcc_count > self.mel_bins:
            raise FieldError("mfcc_count", f"{self.mfcc_count} MFCCs need as many Mel bins, not {self.mel_bins}")
        if self.tuned_layers > (layer := self.layer_within_depth):
            raise FieldError("tuned_layers", f"{self.tuned_layers} layers cannot be tuned up to layer {layer}")
        if 0 < self.depth < self.first_layer:
            raise FieldError("first_layer", f"an encoder cut to {self.depth} layers has no layer {self.first_layer}")
        if 0 < self.last_layer < self.first_layer:
            raise FieldError("last_layer", f"must not come before first_layer, which is {self.first_layer}")
        return self

    def cached_kinds(self) -> list[str]:
        """Of the parts that `+` joins. MFCCs are derived from the Mel bins."""
        return list(dict.fromkeys("mel" if part == "mfcc" else part for part in self.parts))


class LengthConfig(Section):
    """How clips are cropped or padded to the window that a network reads."""

    seconds: float = Field(default=5.0, ge=0.25, le=120)
    # The side that is cut off a longer clip. `random` takes the middle when evaluating.
    crop: Literal["left", "right", "random"] = "random"
    # `windows` averages the outputs of as many windows as cover the clip.
    evaluate: Literal["crop", "windows"] = "crop"
    # Unmasked, the network reads the padding of a shorter clip as silence.
    mask_padding: bool = True
    pad: Literal["left", "right"] = "right"

    def unused_fields(self) -> dict[str, str]:
        return {"pad": "where mask_padding is false"} if self.mask_padding else {}
