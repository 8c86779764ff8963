"""Settings of the network."""

import keyword
from typing import Literal, Self, get_args

from pydantic import Field, JsonValue, field_validator, model_validator

from speaker_trainers.config.references import is_function
from speaker_trainers.config.section import FieldError, Section

# Not on Hugging Face: `fetch` knows this one name.
ALEXNET_WEIGHTS = "torchvision:alexnet"
IMAGENET_WEIGHTS = {
    "alexnet": ALEXNET_WEIGHTS,
    "vgg16": "timm/vgg16.tv_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "densenet121": "timm/densenet121.tv_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
}
_SMALLEST_ALEXNET_IMAGE = 63
Backbone = Literal[
    "mlp", "cnn", "cnn2d", "lstm", "cnn_lstm",
    "alexnet", "vgg16", "resnet18", "resnet50", "densenet121", "efficientnet_b0", "mobilenet_v2",
]  # fmt: skip


class ModelConfig(Section):
    """The network between the features and the heads."""

    # A built-in one, or `FILE.py:FUNCTION` for the user's own.
    backbone: str = "mlp"
    # What the user's function is called with, after the width of its input.
    options: dict[str, JsonValue] = Field(default_factory=dict)
    # In cnn_lstm, `layers` counts the convolutions and `lstm_layers` the LSTMs after them. An mlp of 0 is linear.
    layers: int = Field(default=2, ge=0, le=8)
    width: int = Field(default=128, ge=4, le=4096)
    lstm_layers: int = Field(default=1, ge=1, le=8)
    # Neighbouring frames that an LSTM reads as one step.
    stacked_frames: int = Field(default=1, ge=1, le=16)
    # `strided` halves time in the first three layers; `pooled` does in each, by max pooling, and doubles the channels.
    convolution: Literal["strided", "pooled"] = "strided"
    # In place of the backbone's usual ImageNet weights: a Hugging Face name or a folder, in timm's layout.
    weights: str = ""
    unfreeze: Literal["none", "last_conv", "last_blocks", "all"] = "last_conv"
    image_size: int = Field(default=224, ge=32, le=512)
    pooling: Literal["mean", "mean_std", "attention"] = "mean_std"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    input_dropout: float = Field(default=0.0, ge=0, lt=1)
    batch_norm: bool = True
    # Gives each classification a hidden layer of its own, this wide.
    head_width: int = Field(default=0, ge=0, le=4096)

    @property
    def is_users(self) -> bool:
        """Whether the backbone is the user's own."""
        return is_function(str(self.backbone))

    @property
    def reads_images(self) -> bool:
        return str(self.backbone) in IMAGENET_WEIGHTS

    @property
    def imagenet_weights(self) -> str:
        return self.weights or IMAGENET_WEIGHTS[self.backbone]

    @property
    def pools_first(self) -> bool:
        """Whether time is averaged away before the backbone's first layer."""
        return self.backbone == "mlp" and self.pooling != "attention"

    def unused_fields(self) -> dict[str, str]:
        unused = {}
        if self.backbone != "cnn_lstm":
            unused["lstm_layers"] = "where backbone is cnn_lstm"
        if self.backbone == "lstm":
            unused["batch_norm"] = "where backbone is not lstm"
        else:
            unused["stacked_frames"] = "where backbone is lstm"
        if self.backbone not in ("cnn", "cnn_lstm"):
            unused["convolution"] = "where backbone is cnn or cnn_lstm"
        if self.reads_images:
            unused |= dict.fromkeys(("layers", "width", "batch_norm"), "where backbone is not an ImageNet network")
        else:
            unused |= dict.fromkeys(("weights", "unfreeze", "image_size"), "where backbone is an ImageNet network")
        if self.is_users:
            of_built_ins = ("layers", "width", "pooling", "dropout", "batch_norm")
            unused |= dict.fromkeys(of_built_ins, "to built-in backbones; give your own its settings under options")
        else:
            unused["options"] = "where backbone is your own, as in my_net.py:build"
        if self.backbone == "mlp" and self.layers == 0:
            unused |= dict.fromkeys(("width", "dropout", "batch_norm"), "where layers is at least 1")
        return unused

    @field_validator("backbone")
    @classmethod
    def _check_backbone(cls, backbone: str) -> str:
        if backbone not in get_args(Backbone) and not is_function(backbone):
            raise ValueError(f"should be one of {', '.join(get_args(Backbone))}, or your own as FILE.py:FUNCTION")
        return backbone

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for name in self.options:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise FieldError(f"options.{name}", "is not a name that a Python argument can have")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.layers == 0 and self.backbone != "mlp":
            raise FieldError("layers", f"only an mlp can have 0 layers, not {self.backbone}")
        if self.backbone == "alexnet" and self.image_size < _SMALLEST_ALEXNET_IMAGE:
            raise FieldError("image_size", f"alexnet needs {_SMALLEST_ALEXNET_IMAGE} or more, not {self.image_size}")
        return self
