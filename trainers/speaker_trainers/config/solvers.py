"""The solvers that `training.optimizer` can name, and what is known of each without loading torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class SolverKind:
    """Where a solver's code is, and which settings it has a use for."""

    # `MODULE.CLASS` within `training/solvers`.
    implementation: str
    # The same for a config that trains on principal components.
    on_components: str = ""
    # Whether it solves for linear heads exactly. It then has one epoch, no use for a seed, and `weight_decay` as its
    # only setting besides `components`.
    is_closed_form: bool = False


SOLVERS = {
    "adam": SolverKind("descent.GradientDescent", "fused.FusedDescent"),
    "adamw": SolverKind("descent.GradientDescent", "fused.FusedDescent"),
    "ridge": SolverKind("ridge.Ridge", "ridge.ComponentRidge", is_closed_form=True),
}

if TYPE_CHECKING:
    SolverName = str
else:
    SolverName = Literal[tuple(SOLVERS)]


def is_closed_form(optimizer: object) -> bool:
    """Also for a value that has not been validated."""
    return isinstance(optimizer, str) and optimizer in SOLVERS and SOLVERS[optimizer].is_closed_form
