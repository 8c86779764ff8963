"""What the self-check found that a device can be trusted with. Needs no torch."""

import os
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from speaker_trainers.processor import has_instructions

Precision = Literal["float32", "bfloat16", "float16"]
LANES_PER_GPU = 8


class Level(StrEnum):
    """The ways to train, from the slowest and safest up."""

    CPU = "cpu"
    EAGER = "eager"
    ONE_GRAPHED_LANE = "one graphed lane"
    GRAPHED_LANES = "graphed lanes"


_MEANINGS = {
    Level.CPU: "is not used, so the CPUs do the work",
    Level.EAGER: "trains one trial at a time, without CUDA graphs",
    Level.ONE_GRAPHED_LANE: "trains one trial at a time, in a CUDA graph",
    Level.GRAPHED_LANES: f"trains {LANES_PER_GPU} trials at a time, each in a CUDA graph",
}


@dataclass(frozen=True)
class Verdict:
    """The best level at which one kind of GPU gave the right results."""

    name: str
    level: Level
    # Why the level is not the best one. Empty if it is.
    reason: str = ""
    # The GPU's fastest number format.
    precision: Precision = "float32"

    @property
    def device(self) -> str:
        return "cpu" if self.level == Level.CPU else "cuda"

    @property
    def lanes(self) -> int:
        return LANES_PER_GPU if self.level == Level.GRAPHED_LANES else 1

    @property
    def uses_graphs(self) -> bool:
        return self.level in (Level.ONE_GRAPHED_LANE, Level.GRAPHED_LANES)

    def without_graphs(self, reason: str) -> "Verdict":
        return replace(self, level=Level.EAGER, reason=reason) if self.uses_graphs else self

    def __str__(self) -> str:
        why = f": {self.reason.rstrip('.')}" if self.reason else ""
        return f"{self.name} {_MEANINGS[self.level]} (level: {self.level}){why}."


def why_graphs_are_off() -> str:
    """Empty unless the user has switched them off."""
    return "PLATFORM_CUDA_GRAPHS is 0" if os.environ.get("PLATFORM_CUDA_GRAPHS") == "0" else ""


def cpu_precision() -> Precision:
    """The fastest number format of this machine's CPU."""
    return "bfloat16" if has_instructions("avx512_bf16") else "float32"
