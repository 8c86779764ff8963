"""Settings of the network."""

from typing import Literal, Self

from pydantic import Field, model_validator

from speaker_trainers.config.section import FieldError, Section


class ModelConfig(Section):
    backbone: Literal["mlp", "cnn", "lstm", "cnn_lstm"] = "mlp"
    # In cnn_lstm, `layers` counts the convolutions and `lstm_layers` the LSTMs after them. An mlp of 0 is linear.
    layers: int = Field(default=2, ge=0, le=8)
    width: int = Field(default=128, ge=4, le=4096)
    lstm_layers: int = Field(default=1, ge=1, le=8)
    # Neighbouring frames that an LSTM reads as one step.
    stacked_frames: int = Field(default=1, ge=1, le=16)
    pooling: Literal["mean", "mean_std", "attention"] = "mean_std"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    input_dropout: float = Field(default=0.0, ge=0, lt=1)
    batch_norm: bool = True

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
        if self.backbone == "mlp" and self.layers == 0:
            unused |= dict.fromkeys(("width", "dropout", "batch_norm"), "where layers is at least 1")
        return unused

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.layers == 0 and self.backbone != "mlp":
            raise FieldError("layers", f"only an mlp can have 0 layers, not {self.backbone}")
        return self
