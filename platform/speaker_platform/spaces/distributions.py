"""The values that a field of a space can take."""

import math
import random
from dataclasses import dataclass
from typing import Any

DISTRIBUTIONS = ("choice", "int", "uniform", "log_uniform")


@dataclass(frozen=True)
class Fixed:
    """A field with one value. Here and in `Choice` and `Range`, `line` is where the space's file gives it."""

    value: Any
    line: int


@dataclass(frozen=True)
class Choice:
    """One of some values.

    `name` is the field's path through its branches: the same field in two branches is two parameters.
    """

    name: str
    values: tuple[Any, ...]
    line: int


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. `kind` is int, uniform or log_uniform."""

    name: str
    kind: str
    low: float
    high: float
    line: int


Distribution = Choice | Range


def count_values(distribution: Distribution) -> float:
    if isinstance(distribution, Choice):
        return len(distribution.values)
    return distribution.high - distribution.low + 1 if distribution.kind == "int" else math.inf


def all_values(distribution: Distribution) -> tuple[Any, ...]:
    """Every value of a choice or of a range of whole numbers."""
    if isinstance(distribution, Choice):
        return distribution.values
    return tuple(range(int(distribution.low), int(distribution.high) + 1))


def typical_value(distribution: Distribution) -> Any:
    """The first of a choice, or the middle of a range."""
    if isinstance(distribution, Choice):
        return distribution.values[0]
    low, high = distribution.low, distribution.high
    if distribution.kind == "int":
        return int(low + high) // 2
    if distribution.kind == "log_uniform":
        return min(high, max(low, math.sqrt(low * high)))
    return (low + high) / 2


def boundary_values(distribution: Distribution) -> tuple[Any, ...]:
    """The values to check a config with: every choice, or both ends of a range."""
    return distribution.values if isinstance(distribution, Choice) else (distribution.low, distribution.high)


def any_boundary_value(distribution: Distribution, generator: random.Random) -> Any:
    return generator.choice(boundary_values(distribution))
