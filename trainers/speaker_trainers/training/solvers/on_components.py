"""What the solvers share that train on principal components, and so can train every fold of a fit at once."""

from collections.abc import Generator, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.errors import Diverged
from speaker_trainers.models.heads import read_head
from speaker_trainers.models.stacked import StackedMlp
from speaker_trainers.training.components import Components, component_count, components_of
from speaker_trainers.training.lanes import Lane, Pause
from speaker_trainers.training.solvers.solver import Problem, Solver

_ROWS_AT_ONCE = 2048


class ComponentSolver(Solver):
    """Trains a small network on principal components for each fold of each problem. All must have the same folds.

    The rotation is then multiplied into the first layer, so what is stored is an ordinary network on all inputs.
    """

    def __init__(self, problems: Sequence[Problem], lane: Lane) -> None:
        super().__init__(problems, lane)
        self.problems, first = list(problems), problems[0]
        self.folds = first.fold.parts
        seeds = [problem.seed for problem in problems]
        self.stack = StackedMlp(first.inputs.network, component_count(first.inputs), seeds, len(self.folds))
        self._components: Components | None = None

    def open_components(self) -> Generator[Pause, None, Components]:
        if self._components is None:
            first = self.problems[0]
            self._components = yield from components_of(first.inputs, self.folds, first.store)
        return self._components

    def learned(self, problem: Problem) -> dict[str, Tensor]:
        """The weights of its folds' networks, live."""
        return self.stack.of_fit(self.problems.index(problem))

    def state(self, problem: Problem) -> dict[str, Tensor]:
        state = {f"stack.{name}": tensor for name, tensor in self.learned(problem).items()}
        if not problem.fold.folds:
            state |= {f"network.{name}": tensor for name, tensor in problem.inputs.network.trained_state().items()}
        return state

    def update_network(self, problem: Problem) -> None:
        """Gives the problem's own network what has been learned. A cross-validation's has no use for it."""
        if problem.fold.folds:
            return
        assert self._components
        (rotation,) = self._components.rotations
        network = problem.inputs.network
        network.standardize.mean.copy_(rotation.mean)
        network.standardize.deviation.copy_(rotation.deviation)
        state = network.state_dict()
        for name, (tensor,) in self.learned(problem).items():
            state[name].copy_(tensor @ rotation.basis.T if name == self.stack.first_weight else tensor)

    def outputs(self, problem: Problem, rows: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Each fold's outputs for its own rows of the sources, one fold after another, as `Readout` gives them."""
        assert self._components
        components, network, number = self._components, problem.inputs.network, self.problems.index(problem)
        # Folds with fewer rows are filled up, so that all run as one batch.
        places = np.zeros((len(rows), max(1, *map(len, rows))), np.int64)
        for of_fold, own in zip(places, rows, strict=True):
            of_fold[: len(own)] = components.places[own]
        values = components.values.flatten(0, 1)
        places += np.arange(len(rows))[:, None] * components.values.shape[1]
        parts = torch.from_numpy(places).to(values.device).split(_ROWS_AT_ONCE, dim=1)
        batches = (values.index_select(0, each.flatten()).unflatten(0, each.shape).float() for each in parts)
        heads = torch.cat([self.stack.evaluate(number, x) for x in batches], dim=1)
        by_task = zip(network.heads.sizes, heads.cpu().split(list(network.heads.sizes.values()), dim=2), strict=True)
        outputs = {}
        for task, of_task in by_task:
            scale = network.config.tasks[task].scale
            parts = zip(of_task, rows, self.folds, strict=True)
            read = [read_head(head[: len(own)], fold.targets[task], scale) for head, own, fold in parts]
            outputs[task] = torch.cat(read).numpy()
            if not np.isfinite(outputs[task]).all():
                raise Diverged("the network's outputs are not finite")
        return outputs
