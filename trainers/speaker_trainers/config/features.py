"""Settings from the waveform up to the backbone's input."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from speaker_trainers.config.audio import Alteration, AudioConfig
from speaker_trainers.config.section import FieldError, Section

# Each can be joined with the others by `+`.
SPECTRAL_KINDS = ("spectrogram", "mel", "mfcc", "chroma", "tonnetz", "contrast")
ENCODER_RATE = 16_000
# One row per clip: for each layer of an encoder, its mean and then its deviation over time.
ENCODER_STATISTICS = "encoder_statistics"
ENCODER_FRAMES = "encoder_frames"


class Extraction(Section):
    """The costly part of one feature, and so one entry of the cache."""

    audio: AudioConfig
    kind: str
    mel_bins: int = 64
    encoder: str = ""
    # None is every layer, side by side. Otherwise the output of the layer `tuned_layers` below this one.
    layer: int | None = None
    tuned_layers: int = 0
    # With every layer: how many the encoder is cut to. 0 is all of them.
    depth: int = 0
    alteration: Alteration | None = None

    @property
    def uses_encoder(self) -> bool:
        return bool(self.encoder)

    @property
    def frames_per_second(self) -> int:
        """0 where a clip is one row, whatever its length."""
        return {ENCODER_STATISTICS: 0, ENCODER_FRAMES: 50}.get(self.kind, 100)


class FeatureConfig(Section):
    """Which features a network reads: spectral ones, or the layers of a pretrained encoder."""

    kind: str = "mfcc"
    mel_bins: int = Field(default=64, ge=8, le=256)
    mfcc_count: int = Field(default=40, ge=1, le=256)
    # 1 adds the MFCCs' deltas, 2 their delta-deltas too.
    deltas: int = Field(default=0, ge=0, le=2)
    # A Hugging Face name, with an optional `@revision`, or a folder.
    encoder: str = Field(default="openai/whisper-tiny", min_length=1)
    # Cuts the encoder after this many layers. 0 keeps them all.
    depth: int = Field(default=0, ge=0, le=64)
    layer_use: Literal["one", "mix", "all"] = "one"
    # Where `mix` and `all` begin.
    first_layer: int = Field(default=0, ge=0, le=64)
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

    def unused_fields(self) -> dict[str, str]:
        unused = {}
        if not {"mel", "mfcc"} & set(self.parts):
            unused["mel_bins"] = "where kind has mel or mfcc"
        if "mfcc" not in self.parts:
            unused |= dict.fromkeys(("mfcc_count", "deltas"), "where kind is mfcc or has it")
        if self.kind != "encoder":
            of_encoders = ("encoder", "depth", "layer_use", "first_layer", "layer", "tuned_layers")
            unused |= dict.fromkeys(of_encoders, "where kind is encoder")
        elif self.layer_use == "one":
            unused["first_layer"] = "where layer_use is mix or all"
        else:
            unused |= dict.fromkeys(("layer", "tuned_layers"), "where layer_use is one")
        return unused

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        parts = kind.split("+")
        if kind != "encoder" and len(set(parts) & set(SPECTRAL_KINDS)) < len(parts):
            raise ValueError(f"should be encoder, or any of {', '.join(SPECTRAL_KINDS)} joined by + without repeats")
        return kind

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if "mfcc" in self.parts and self.mfcc_count > self.mel_bins:
            raise FieldError("mfcc_count", f"{self.mfcc_count} MFCCs need as many Mel bins, not {self.mel_bins}")
        if self.tuned_layers > (layer := self.layer_within_depth):
            raise FieldError("tuned_layers", f"{self.tuned_layers} layers cannot be tuned up to layer {layer}")
        if 0 < self.depth < self.first_layer:
            raise FieldError("first_layer", f"an encoder cut to {self.depth} layers has no layer {self.first_layer}")
        return self

    def cached_kinds(self) -> list[str]:
        """Of the spectral parts. MFCCs are derived from the Mel bins."""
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
