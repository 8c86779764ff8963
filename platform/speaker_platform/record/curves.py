"""A trial's metrics at each epoch, held compactly, since a search may have a million epochs."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cache


@cache
def _columns(names: tuple[str, ...]) -> dict[str, int]:
    """One for all the trials that have these metrics."""
    return {name: column for column, name in enumerate(names)}


class Curve:
    """Reads as a list with a dict of metrics for each epoch. Every epoch has the same metrics."""

    def __init__(self) -> None:
        self._columns: dict[str, int] = {}
        self._values = array("d")

    def replace_from(self, first: int, epochs: Sequence[Mapping[str, float]]) -> None:
        if epochs and not self._columns:
            self._columns = _columns(tuple(epochs[0]))
        values = array("d", [epoch[name] for epoch in epochs for name in self._columns])
        self._values = self._values[: first * len(self._columns)] + values

    def value(self, epoch: int, name: str) -> float:
        return self._values[epoch * len(self._columns) + self._columns[name]]

    def __len__(self) -> int:
        return len(self._values) // len(self._columns) if self._columns else 0

    def __getitem__(self, epoch: int) -> dict[str, float]:
        start = range(len(self))[epoch] * len(self._columns)
        return dict(zip(self._columns, self._values[start : start + len(self._columns)], strict=True))

    def __iter__(self) -> Iterator[dict[str, float]]:
        return (self[epoch] for epoch in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve | list) and list(self) == list(other)
