"""The ways to fit a network's weights. Each has a module here, and a line in `config/solvers.py`."""

import importlib

from speaker_trainers.config import TrialConfig
from speaker_trainers.config.solvers import SOLVERS
from speaker_trainers.training.solvers.solver import Solver


def solver_for(config: TrialConfig) -> type[Solver]:
    kind = SOLVERS[config.training.optimizer]
    module, _, name = (kind.on_components if config.trains_on_components else kind.implementation).partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
