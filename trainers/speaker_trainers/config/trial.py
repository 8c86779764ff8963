"""The whole config, and the rules between its sections."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from speaker_trainers.config.audio import AudioConfig, AugmentationConfig
from speaker_trainers.config.extraction import DURATION, PRECOMPUTED, Extraction
from speaker_trainers.config.features import FeatureConfig, LengthConfig
from speaker_trainers.config.model import ModelConfig
from speaker_trainers.config.section import FieldError, Section
from speaker_trainers.config.training import TaskConfig, TrainingConfig

# The fields that `all_extractions` reads, as dotted paths or their prefixes. A space gives each a finite set of values.
CACHED_FIELDS = (
    "audio",
    "features.kind",
    "features.mel_bins",
    "features.encoder",
    "features.filter_banks",
    "features.depth",
    "features.layer_use",
    "features.layer",
    "features.tuned_layers",
    "features.averaged",
    "model.backbone",
    "model.pooling",
    "augmentation.views",
    "augmentation.speed",
    "augmentation.pitch_semitones",
    "augmentation.stretch",
    "augmentation.noise_snr_db",
)


def needs_gradient_steps(path: tuple[str, ...]) -> bool:
    """Whether a field outside `training` means nothing to a closed-form solver, such as ridge."""
    of_losses = path[0] == "tasks" and path[2:] in (("weight",), ("loss",), ("label_smoothing",))
    of_augmentation = path[0] == "augmentation" and path[1:] not in (("views",), ("altered_share",))
    return of_losses or of_augmentation or path in (("model", "input_dropout"), ("model", "head_width"))


class TrialConfig(Section):
    """Every setting of one trial, validated as a whole. With a seed and rows to train on, it decides the model."""

    audio: AudioConfig = Field(default_factory=AudioConfig)
    features: FeatureConfig = Field(default_factory=FeatureConfig)
    length: LengthConfig = Field(default_factory=LengthConfig)
    augmentation: AugmentationConfig = Field(default_factory=AugmentationConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    tasks: dict[str, TaskConfig] = Field(min_length=1)
    training: TrainingConfig = Field(default_factory=TrainingConfig)

    @classmethod
    def unchecked(cls, dump: Mapping[str, Any]) -> "TrialConfig":
        """For reading a stored config's fields and properties, even if today's rules would refuse it."""
        sections: dict[str, Any] = {}
        for name, fields in dump.items():
            if name == "tasks":
                sections[name] = {task: TaskConfig.model_construct(**each) for task, each in fields.items()}
            else:
                section: Any = cls.model_fields[name].annotation
                sections[name] = section.model_construct(**fields)
        return cls.model_construct(**sections)

    @property
    def summary(self) -> str | None:
        """The pooling that makes one frame of a clip before the backbone reads it, if any."""
        if self.features.averaged or self.features.source.is_embedding:
            return "mean"
        return self.model.pooling if self.model.pools_first else None

    @property
    def reads_statistics(self) -> bool:
        """Whether the cache already holds that summary, taken over the whole clip. `length` then has no effect."""
        return self.features.source.caches_one_row(pooled=self.summary is not None)

    @property
    def trains_on_components(self) -> bool:
        """Whether `training.components` applies. It needs a plain MLP on one summary of each clip that never changes.

        Such a trial is so cheap that a search cross-validates it.
        """
        if not self.training.components or self.summary is None:
            return False
        features, model = self.features, self.model
        is_one_window = self.length.crop != "random" and self.length.evaluate == "crop"
        is_fixed = (
            (self.reads_statistics or is_one_window) and not features.tuned_layers and features.layer_use != "mix"
        )
        is_plain = model.backbone == "mlp" and model.pools_first and not model.head_width
        return is_fixed and is_plain and features.normalize == "global" and self.training.loss_weights == "fixed"

    @property
    def reads_embeddings(self) -> bool:
        """Whether its input is a precomputed embedding, and not audio."""
        return self.features.kind == PRECOMPUTED

    @property
    def window_frames(self) -> int:
        return max(1, round(self.length.seconds * self.extractions()[0].frames_per_second))

    def extractions(self) -> tuple[Extraction, ...]:
        """What the network reads. All have the same frames."""
        return self.features.source.extractions(self.audio, pooled=self.summary is not None)

    def copies(self, extraction: Extraction) -> tuple[Extraction, ...]:
        """The extraction, then the same of each altered copy of the audio."""
        altered = (extraction.model_copy(update={"alteration": each}) for each in self.augmentation.alterations())
        return (extraction, *altered)

    @property
    def duration_extraction(self) -> Extraction | None:
        """Each clip's seconds of speech, which calibration reads. Only cached for a config with views."""
        if not self.augmentation.views:
            return None
        return Extraction(audio=self.audio if self.audio.speech_only else AudioConfig(speech_only=True), kind=DURATION)

    def scored_extractions(self) -> tuple[Extraction, ...]:
        """What the cache must hold to score it."""
        duration = self.duration_extraction
        return (*self.extractions(), duration) if duration else self.extractions()

    def all_extractions(self) -> tuple[Extraction, ...]:
        """What the cache must hold to train it."""
        return tuple(copy for extraction in self.scored_extractions() for copy in self.copies(extraction))

    def pretrained(self) -> tuple[str, ...]:
        """The hub names or folders of the weights that training starts from."""
        encoder = self.features.source.pretrained()
        return (*encoder, self.model.imagenet_weights) if self.model.reads_images else encoder

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        self.features.source.check(self.audio, pooled=self.summary is not None)
        if self.reads_embeddings and self.augmentation.alterations():
            raise FieldError("augmentation", "alters the audio, and precomputed embeddings come without; mixup works")
        return self

    @model_validator(mode="after")
    def _check_normalization(self) -> Self:
        normalize = self.features.normalize
        if normalize == "speaker" and "speaker" in self.tasks:
            raise FieldError("features.normalize", "speaker needs to know who speaks, which the task speaker predicts")
        if (normalize == "clip" and self.summary) or (normalize == "clip_mean" and self.summary == "mean"):
            raise FieldError("features.normalize", f"{normalize} gives every clip the same {self.summary} over time")
        return self

    @model_validator(mode="after")
    def _check_closed_form(self) -> Self:
        if not self.training.is_closed_form:
            return self
        model, features, solver = self.model, self.features, self.training.optimizer
        if model.layers or model.head_width or not model.pools_first or features.tuned_layers:
            message = f"{solver} fits a linear model: an mlp of 0 layers, without attention, head_width or tuned_layers"
            raise FieldError("training.optimizer", message)
        if features.layer_use == "mix":
            raise FieldError("features.layer_use", f"{solver} cannot learn a mix: use one or all")
        is_altered = any(not each.is_view for each in self.augmentation.alterations())
        if model.input_dropout or self.augmentation.mixup or is_altered:
            raise FieldError("training.optimizer", f"{solver} takes no dropout, and no augmentation but views")
        for task, each in self.tasks.items():
            if each.loss not in ("auto", "mse") or each.label_smoothing:
                field = "label_smoothing" if each.label_smoothing else "loss"
                raise FieldError(f"tasks.{task}.{field}", f"{solver} fits plain squared errors")
        return self

    @model_validator(mode="after")
    def _check_need_for_frames(self) -> Self:
        if self.features.averaged and self.model.reads_images:
            raise FieldError("features.averaged", f"leaves no image for {self.model.backbone} to read")
        if self.features.source.is_embedding and self.model.reads_images:
            raise FieldError("model.backbone", f"{self.model.backbone} reads an image, and an embedding is one row")
        for field in ("time_mask", "frequency_mask"):
            if self.summary and getattr(self.augmentation, field):
                raise FieldError(f"augmentation.{field}", "needs frames, so a sequence backbone or attention pooling")
        return self
