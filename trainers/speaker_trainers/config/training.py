"""Settings of the losses and the optimiser."""

from typing import Literal

from pydantic import Field

from speaker_trainers.config.section import Section


class TaskConfig(Section):
    weight: float = Field(default=1.0, gt=0)
    # `auto` is L1 for numbers and cross-entropy for classes.
    loss: Literal["auto", "l1", "mse", "cross_entropy"] = "auto"


class TrainingConfig(Section):
    epochs: int = Field(default=20, ge=1, le=10_000)
    batch_size: int = Field(default=32, ge=2, le=8192)
    optimizer: Literal["adam", "adamw"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.01, ge=0)
    schedule: Literal["constant", "one_cycle"] = "one_cycle"
    # `auto` trains in bfloat16 where the hardware has it. Evaluation is always in float32.
    precision: Literal["auto", "float32"] = "auto"
