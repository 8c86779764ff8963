"""Where a chart's marks go. A template draws them as SVG, which costs a search's end milliseconds, not seconds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

# The plotting area within the template's 360 by 250 picture.
LEFT, RIGHT, TOP, BOTTOM = 52, 348, 10, 205
_MOST_POINTS = 600


@dataclass(frozen=True)
class Series:
    """Points that are drawn alike and share an entry in the legend."""

    x: ArrayLike
    y: ArrayLike
    kind: Literal["dots", "rings", "line"] = "dots"
    colour: int = 0
    label: str = ""


@dataclass(frozen=True)
class Axis:
    """How one direction of a chart is labelled and scaled."""

    title: str
    log: bool = False
    # With these, a value is a place in the list.
    categories: Sequence[str] = ()


@dataclass
class Chart:
    """Series on two axes, with the ticks and the points worked out in the picture's coordinates."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    x_ticks: list[tuple[float, str]] = field(init=False)
    y_ticks: list[tuple[float, str]] = field(init=False)
    # Each series with its points in the picture.
    marks: list[tuple[Series, list[tuple[float, float]]]] = field(init=False)

    def __post_init__(self) -> None:
        points = [_drawable(each) for each in self.series]
        data = np.concatenate(points)
        across, up = _Scale(self.x, data[:, 0], LEFT, RIGHT), _Scale(self.y, data[:, 1], BOTTOM, TOP)
        self.x_ticks, self.y_ticks = across.ticks(), up.ticks()
        self.marks = [
            (each, list(zip(across(xy[:, 0]), up(xy[:, 1]), strict=True)))
            for each, xy in zip(self.series, points, strict=True)
        ]


def _drawable(series: Series) -> np.ndarray:
    """Finite points, thinned evenly so that a page's size has a bound."""
    points = np.column_stack([np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)])
    points = points[np.isfinite(points).all(axis=1)]
    return points[np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)]


class _Scale:
    """Maps an axis's values to the picture's coordinates from `first` to `last`."""

    def __init__(self, axis: Axis, values: np.ndarray, first: int, last: int) -> None:
        self._axis, self._ends = axis, (first, last)
        self._is_log = axis.log and bool((values > 0).all())
        self._is_whole = bool((values % 1 == 0).all())
        values = self._straight(values if len(values) else np.ones(1))
        margin = (np.ptp(values) or abs(values[0]) or 1) * 0.05
        self._low, self._high = values.min() - margin, values.max() + margin
        if axis.categories:
            self._low, self._high = -0.5, len(axis.categories) - 0.5

    def __call__(self, values: ArrayLike) -> list[float]:
        shares = (self._straight(np.asarray(values, dtype=float)) - self._low) / (self._high - self._low)
        return (self._ends[0] + shares * (self._ends[1] - self._ends[0])).round(1).tolist()

    def ticks(self) -> list[tuple[float, str]]:
        if names := self._axis.categories:
            return list(zip(self(range(len(names))), names, strict=True))
        low, high = (10**self._low, 10**self._high) if self._is_log else (self._low, self._high)
        if self._is_log and high > 4 * low:
            leading = (1, 2, 5) if high < 100 * low else (1,)
            powers = range(math.floor(self._low), math.ceil(self._high) + 1, int(self._high - self._low) // 6 + 1)
            values = [digit * 10.0**power for power in powers for digit in leading]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 6))
            step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
            step = max(step, 1) if self._is_whole else step
            values = [step * number for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
        values = [value for value in values if low <= value <= high]
        return list(zip(self(values), (f"{value:.6g}" for value in values), strict=True))

    def _straight(self, values: np.ndarray) -> np.ndarray:
        return np.log10(values.clip(min=1e-300)) if self._is_log else values
