"""What is measured of a whole model rather than of an epoch, and the limits that a user can set on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Measurements:
    """Of one network or an ensemble, with its encoders. What is not known yet counts as 0.

    So a constraint that a part already violates, such as an encoder without its head, is violated by the whole.
    """

    encoder_bytes: int = 0
    network_bytes: int = 0

    @property
    def size(self) -> int:
        """The bytes that all weights take on disk."""
        return self.encoder_bytes + self.network_bytes


@dataclass(frozen=True)
class Constraint:
    """An upper limit on one of the `Measurements`. It holds for branches, trials and ensembles alike."""

    measurement: Literal["size"]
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
