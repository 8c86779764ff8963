"""The kinds of features. Each says which settings apply to it, what the cache must hold, and what it cannot do."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from speaker_trainers.config.audio import AudioConfig
from speaker_trainers.config.extraction import (
    ENCODER_FRAMES,
    ENCODER_RATE,
    ENCODER_STATISTICS,
    ONNX_EMBEDDING,
    PRECOMPUTED,
    Extraction,
)
from speaker_trainers.config.references import is_onnx
from speaker_trainers.config.section import FieldError

if TYPE_CHECKING:
    from speaker_trainers.config.features import FeatureConfig

# Each has a frame every 10 ms, and can be joined with the others by `+`.
FRAME_KINDS = ("spectrogram", "mel", "mfcc", "chroma", "tonnetz", "contrast", "pitch")
_OF_LAYERS = "where kind is encoder, unless that is an ONNX file"
# The fields that only some kinds use.
_WHERE_USED = {
    "mel_bins": "where kind has mel or mfcc",
    "mfcc_count": "where kind is mfcc or has it",
    "deltas": "where kind is mfcc or has it",
    "encoder": "where kind is encoder",
    "filter_banks": "where the encoder is an ONNX file",
    "depth": _OF_LAYERS,
    "layer_use": _OF_LAYERS,
    "first_layer": _OF_LAYERS,
    "last_layer": _OF_LAYERS,
    "layer": _OF_LAYERS,
    "tuned_layers": _OF_LAYERS,
}


class FeatureKind(ABC):
    """One kind of features, with the settings that a config gives it.

    Where a method takes `pooled`, that says whether the network pools over time before it learns anything.
    """

    # Whether a clip is one row, so that there is no time to pool over.
    is_embedding = False

    def __init__(self, config: "FeatureConfig") -> None:
        self.config = config

    @abstractmethod
    def used_fields(self) -> set[str]:
        """Of those that only some kinds use."""

    @abstractmethod
    def extractions(self, audio: AudioConfig, *, pooled: bool) -> tuple[Extraction, ...]:
        """What the network reads. All have the same frames."""

    def unused_fields(self) -> dict[str, str]:
        used = self.used_fields()
        return {field: condition for field, condition in _WHERE_USED.items() if field not in used}

    def caches_one_row(self, *, pooled: bool) -> bool:
        """Whether the cache holds a summary of the whole clip in place of its frames."""
        return self.is_embedding

    def pretrained(self) -> tuple[str, ...]:
        """The hub names or folders of the weights that it needs."""
        return ()

    def check(self, audio: AudioConfig, *, pooled: bool) -> None:
        """Raises FieldError if the other sections ask for something that it cannot give."""
        if self.is_embedding and self.config.normalize not in ("global", "none"):
            raise FieldError("features.normalize", f"{self.config.normalize} needs frames, and an embedding has none")


class FrameFeatures(FeatureKind):
    """Spectra, pitch and users' functions, side by side in frames of 10 ms."""

    def used_fields(self) -> set[str]:
        if "mfcc" in self.config.parts:
            return {"mel_bins", "mfcc_count", "deltas"}
        return {"mel_bins"} if "mel" in self.config.parts else set()

    def extractions(self, audio: AudioConfig, *, pooled: bool) -> tuple[Extraction, ...]:
        mel = Extraction(audio=audio, kind="mel", mel_bins=self.config.mel_bins)
        kinds = self.config.cached_kinds()
        return tuple(mel if kind == "mel" else Extraction(audio=audio, kind=kind) for kind in kinds)


class LayeredEncoder(FeatureKind):
    """The layers of a pretrained transformer, such as Whisper's. The last ones can be fine-tuned."""

    def used_fields(self) -> set[str]:
        of_layers = {"layer", "tuned_layers"} if self.config.layer_use == "one" else {"first_layer", "last_layer"}
        return {"encoder", "depth", "layer_use", *of_layers}

    def unused_fields(self) -> dict[str, str]:
        unused = super().unused_fields()
        if self.config.layer_use == "one":
            return unused | dict.fromkeys(("first_layer", "last_layer"), "where layer_use is mix or all")
        return unused | dict.fromkeys(("layer", "tuned_layers"), "where layer_use is one")

    def caches_one_row(self, *, pooled: bool) -> bool:
        return pooled and not self.config.tuned_layers

    def extractions(self, audio: AudioConfig, *, pooled: bool) -> tuple[Extraction, ...]:
        config = self.config
        if self.caches_one_row(pooled=pooled):
            return (Extraction(audio=audio, kind=ENCODER_STATISTICS, encoder=config.encoder, depth=config.depth),)
        frames = Extraction(audio=audio, kind=ENCODER_FRAMES, encoder=config.encoder)
        if config.layer_use == "one":
            one_layer = {"layer": config.layer_within_depth, "tuned_layers": config.tuned_layers}
            return (frames.model_copy(update=one_layer),)
        return (frames.model_copy(update={"depth": config.depth}),)

    def pretrained(self) -> tuple[str, ...]:
        return (self.config.encoder,)

    def check(self, audio: AudioConfig, *, pooled: bool) -> None:
        _check_encoder_rate(audio)
        if self.config.normalize not in ("global", "none") and (pooled or self.config.tuned_layers):
            message = "needs a frozen encoder's frames, so a sequence backbone or attention pooling"
            raise FieldError("features.normalize", f"{self.config.normalize} {message}")


class OnnxEncoder(FeatureKind):
    """A network in an ONNX file that gives one embedding for a clip, as speaker verification's do."""

    is_embedding = True

    def used_fields(self) -> set[str]:
        return {"encoder", "filter_banks"}

    def extractions(self, audio: AudioConfig, *, pooled: bool) -> tuple[Extraction, ...]:
        config = self.config
        return (Extraction(audio=audio, kind=ONNX_EMBEDDING, encoder=config.encoder, filter_banks=config.filter_banks),)

    def check(self, audio: AudioConfig, *, pooled: bool) -> None:
        super().check(audio, pooled=pooled)
        _check_encoder_rate(audio)


class PrecomputedEmbedding(FeatureKind):
    """A vector for each clip that the corpus brings. The model never sees audio, and predicts from such vectors."""

    is_embedding = True

    def used_fields(self) -> set[str]:
        return set()

    def extractions(self, audio: AudioConfig, *, pooled: bool) -> tuple[Extraction, ...]:
        return (Extraction(audio=audio, kind=PRECOMPUTED),)

    def check(self, audio: AudioConfig, *, pooled: bool) -> None:
        super().check(audio, pooled=pooled)
        for field in audio.model_dump(exclude_defaults=True):
            raise FieldError(f"audio.{field}", "needs audio, and precomputed embeddings come without")


def kind_of(config: "FeatureConfig") -> FeatureKind:
    """It also takes a config that a space has half drawn, and not validated."""
    if config.kind == PRECOMPUTED:
        return PrecomputedEmbedding(config)
    if config.kind != "encoder":
        return FrameFeatures(config)
    return OnnxEncoder(config) if is_onnx(str(config.encoder)) else LayeredEncoder(config)


def _check_encoder_rate(audio: AudioConfig) -> None:
    if audio.sample_rate != ENCODER_RATE:
        raise FieldError("audio.sample_rate", f"an encoder needs {ENCODER_RATE}, not {audio.sample_rate}")
