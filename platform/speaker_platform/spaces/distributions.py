"""The values that a field of a space can take."""

import math
import random
from dataclasses import dataclass
from typing import Any

DISTRIBUTIONS = ("choice", "int", "uniform", "log_uniform")


@dataclass(frozen=True)
class Fixed:
    value: Any
    line: int


@dataclass(frozen=True)
class Choice:
    """`name` is the field's path through its branches: the same field in two branches is two parameters."""

    name: str
    values: tuple[Any, ...]
    line: int


@dataclass(frozen=True)
class Range:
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
    """Of a distribution whose count is finite."""
    if isinstance(distribution, Choice):
        return distribution.values
    return tuple(range(int(distribution.low), int(distribution.high) + 1))


def telling_values(distribution: Distribution) -> tuple[Any, ...]:
    """The values that would break a rule if any does."""
    return distribution.values if isinstance(distribution, Choice) else (distribution.low, distribution.high)


def any_telling_value(distribution: Distribution, generator: random.Random) -> Any:
    return generator.choice(telling_values(distribution))
