"""The ways to fit a network's weights. Each has a module here, and a line below."""

from speaker_trainers.training.solvers.descent import GradientDescent
from speaker_trainers.training.solvers.ridge import Ridge
from speaker_trainers.training.solvers.solver import Solver

# By the config's `training.optimizer`.
SOLVERS: dict[str, type[Solver]] = {
    "adam": GradientDescent,
    "adamw": GradientDescent,
    "ridge": Ridge,
}
