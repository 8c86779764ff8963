"""What is measured of a whole model rather than of an epoch, and the limits that a user can set on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Latency is the time that one core takes for a clip of this length.
TIMED_SECONDS = 5


@dataclass(frozen=True)
class Latency:
    """In milliseconds, of the parts of a model."""

    # By a key for each: the speech detector and each kind of features, which run once however many networks read them.
    shared: dict[str, float] = field(default_factory=dict)
    networks: float = 0.0
    # Of a single network: a key that it has in common with all that differ only in how they are trained.
    architecture: str = ""

    @classmethod
    def together(cls, members: Sequence["Latency"]) -> "Latency":
        shared: dict[str, float] = {}
        for member in members:
            shared |= {key: max(time, shared.get(key, 0.0)) for key, time in member.shared.items()}
        return cls(shared, sum(member.networks for member in members))

    @property
    def parts(self) -> dict[str, float]:
        """Each time by its key."""
        return self.shared | ({self.architecture: self.networks} if self.architecture else {})

    def with_parts(self, times: Mapping[str, float]) -> "Latency":
        """The same parts, with these times where they are given."""
        shared = {key: times.get(key, own) for key, own in self.shared.items()}
        return Latency(shared, times.get(self.architecture, self.networks), self.architecture)

    @property
    def total(self) -> float:
        return round(sum(self.shared.values()) + self.networks, 3)


@dataclass(frozen=True)
class Measurements:
    """Of one network or an ensemble, with its encoders. What is not known yet counts as 0.

    So a constraint that a part already violates, such as an encoder without its head, is violated by the whole.
    """

    encoder_bytes: int = 0
    network_bytes: int = 0
    timing: Latency = field(default_factory=Latency)

    @property
    def size(self) -> int:
        """The bytes that all weights take on disk."""
        return self.encoder_bytes + self.network_bytes

    @property
    def latency(self) -> float:
        return self.timing.total


@dataclass(frozen=True)
class Constraint:
    """An upper limit on one of the `Measurements`. It holds for branches, trials and ensembles alike."""

    measurement: Literal["size", "latency"]
    limit: float
    # What to tell the user about whatever is over the limit, such as "larger than --max-model-size".
    violation: str


class Infeasible(Exception):
    """A network was not trained, because it violates a constraint."""


def first_violation(constraints: Iterable[Constraint], measurements: Measurements) -> str:
    """The `violation` of the first constraint that is not met. Empty if all are."""
    for constraint in constraints:
        if getattr(measurements, constraint.measurement) > constraint.limit:
            return constraint.violation
    return ""
