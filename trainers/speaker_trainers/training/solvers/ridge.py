"""Ridge regression: the exact linear heads for a clip's summary, in place of gradient steps."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speaker_trainers.models.windows import cropped
from speaker_trainers.tasks.losses import TaskLoss, TotalLoss
from speaker_trainers.tasks.targets import LOGIT_PER_CLASS
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch
from speaker_trainers.training.lanes import Lane, Pause
from speaker_trainers.training.solvers.on_components import ComponentSolver
from speaker_trainers.training.solvers.solver import EarlierCosts, Problem, Solver

_ROWS_AT_ONCE = 2048
# The work grows with the square of the rows. So a clip brings only as many of its views as keep all views within this
# number, and at least one.
_AMPLE_VIEWS = 2500

# Per batch of rows: their summaries, what is fitted to them, and their weights as a column.
Batches = Callable[[], Iterator[tuple[Tensor, Tensor, Tensor]]]
# Gives what the heads read for some rows of the sources.
Read = Callable[[np.ndarray], Tensor]


class _Examples(NamedTuple):
    """What is fitted: clips and views of them. The weights add up to the number of clips."""

    rows: np.ndarray
    # 0 for the clip itself.
    views: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, rows: np.ndarray, ample_views: int) -> "_Examples":
        viewed, views = rows[inputs.has_copies[rows]], inputs.copies - 1
        if not views or not len(viewed):
            return cls(rows, np.zeros(len(rows), int), np.ones(len(rows), np.float32))
        taken, share = int(np.clip(ample_views // len(viewed), 1, views)), inputs.config.augmentation.altered_share
        # The clips take the kinds of view in turn.
        chosen = (1 + (np.arange(len(viewed)) + np.arange(taken)[:, None]) % views).ravel()
        # Views come beside the clips, not in their place: more would cost a linear model accuracy on whole clips.
        each_weighs = np.array([1, share * len(rows) / len(chosen)], np.float32) / (1 + share)
        return cls(
            np.concatenate([rows, np.tile(viewed, taken)]),
            np.concatenate([np.zeros(len(rows), int), chosen]),
            np.repeat(each_weighs, [len(rows), len(chosen)]),
        )


class Ridge(Solver):
    """Solves for the linear heads in one epoch. Its `train_loss` is the share of the labels' variance that is left."""

    def __init__(self, problems: Sequence[Problem], lane: Lane) -> None:
        super().__init__(problems, lane)
        (self._problem,) = problems
        inputs, fold = self._problem.inputs, self._problem.fold
        self._losses = TotalLoss(inputs.config, fold.targets, fold.labels, fold.train).to(inputs.device)

    def state(self, problem: Problem) -> dict[str, Tensor]:
        return {f"network.{name}": tensor for name, tensor in problem.inputs.network.trained_state().items()}

    def run_epoch(self, earlier_costs: EarlierCosts) -> Generator[Pause, None, dict[Problem, Epoch]]:
        inputs = self._problem.inputs
        heads = inputs.network.eval().heads
        assert heads.linear is not None
        weight, bias = heads.linear.weight.data, heads.linear.bias.data
        examples = _Examples.of(inputs, inputs.rows, _AMPLE_VIEWS)
        unexplained = yield from _fit_heads(weight, bias, inputs, self._losses, examples, self._read)
        return {self._problem: {"train_loss": unexplained}}

    def _read(self, rows: np.ndarray) -> Tensor:
        inputs = self._problem.inputs
        batches = inputs.frozen_outputs(cropped(inputs.config, inputs.lengths, rows))
        return torch.cat([inputs.network.embed(*batch) for batch in batches])


class ComponentRidge(ComponentSolver):
    """The same on principal components, for each fold of a fit. They are few enough for it to use every view."""

    def run_epoch(self, earlier_costs: EarlierCosts) -> Generator[Pause, None, dict[Problem, Epoch]]:
        (problem,) = earlier_costs
        inputs, unexplained = problem.inputs, []
        components = yield from self.open_components()
        for number, fold in enumerate(problem.fold.parts):
            losses = TotalLoss(inputs.config, fold.targets, fold.labels, fold.train).to(inputs.device)
            examples = _Examples.of(inputs, fold.train, len(fold.train) * inputs.copies)
            weight, bias = (self.stack.tensors[f"heads.linear.{name}"].data[number] for name in ("weight", "bias"))
            read = partial(components.read, number)
            unexplained.append((yield from _fit_heads(weight, bias, inputs, losses, examples, read)))
        self.update_network(problem)
        return {problem: {"train_loss": float(np.mean(unexplained))}}


def _fit_heads(
    weight: Tensor, bias: Tensor, inputs: Inputs, losses: TotalLoss, examples: _Examples, read: Read
) -> Generator[Pause, None, float]:
    """Sets `weight` and `bias`, and returns the share of the training labels' variance that they leave."""
    network = inputs.network
    penalty = inputs.config.training.weight_decay * network.backbone.width
    outputs_of_tasks = torch.arange(len(bias), device=bias.device).split(list(network.heads.sizes.values()))
    # Tasks whose rows weigh the same share one solution, which is nearly all of the work.
    groups: dict[bytes, dict[TaskLoss, Tensor]] = {}
    for loss, outputs in zip(losses.losses, outputs_of_tasks, strict=True):
        assert isinstance(loss, TaskLoss)
        groups.setdefault(loss.row_weights.cpu().numpy().tobytes(), {})[loss] = outputs
    unexplained = []
    for tasks in groups.values():
        batches = partial(_batches, inputs, read, examples, list(tasks))
        slopes, intercepts, left = yield from _solve(batches, len(examples.rows), penalty)
        outputs = torch.cat(list(tasks.values()))
        weight[outputs], bias[outputs] = slopes.T, intercepts
        unexplained.append(left)
    return float(torch.cat(unexplained).mean())


def _batches(
    inputs: Inputs, read: Read, examples: _Examples, tasks: Sequence[TaskLoss]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    for first in range(0, len(examples.rows), _ROWS_AT_ONCE):
        part = _Examples(*(column[first : first + _ROWS_AT_ONCE] for column in examples))
        x = read(inputs.rows_of_views(part.rows, part.views))
        rows = torch.from_numpy(part.rows.astype(np.int64)).to(x.device)
        weights = tasks[0].row_weights[rows] * torch.from_numpy(part.weights).to(x.device)
        yield x, torch.cat([_truth(task, rows) for task in tasks], dim=1), weights[:, None]


def _truth(task: TaskLoss, rows: Tensor) -> Tensor:
    classes, labels = len(task.target.classes), task.labels[rows]
    return functional.one_hot(labels, classes) * (LOGIT_PER_CLASS * classes) if classes else labels[:, None]


def _solve(batches: Batches, rows: int, penalty: float) -> Generator[Pause, None, tuple[Tensor, Tensor, Tensor]]:
    """Over rows or over features, whichever are fewer, so that memory stops growing with the corpus."""
    sums = [((weights * x).sum(0), (weights * y).sum(0), weights.sum()) for x, y, weights in batches()]
    x_sum, y_sum, total = (torch.stack(each).sum(0) for each in zip(*sums, strict=True))
    x_mean, y_mean = x_sum / total.clamp(min=1), y_sum / total.clamp(min=1)
    centred = (((x - x_mean) * weights.sqrt(), (y - y_mean) * weights.sqrt()) for x, y, weights in batches())
    if rows <= (width := len(x_mean)):
        x, y = (torch.cat(each) for each in zip(*centred, strict=True))
        moments, spread, slopes = x.T @ y, y.square().sum(0), x.T @ _penalised_solve(x @ x.T, y, penalty)
    else:
        products, moments, spread = (x_mean.new_zeros(shape) for shape in ((width, width), (width, len(y_mean)), ()))
        for x, y in centred:
            products.addmm_(x.T, x)
            moments.addmm_(x.T, y)
            spread = spread + y.square().sum(0)
            yield Pause.UNTIL_IDLE
        slopes = _penalised_solve(products, moments, penalty)
    squared_errors = spread - (slopes * (moments + penalty * slopes)).sum(0)
    return slopes, y_mean - x_mean @ slopes, squared_errors / spread.clamp(min=1e-9)


def _penalised_solve(products: Tensor, right: Tensor, penalty: float) -> Tensor:
    products.diagonal().add_(penalty)
    return torch.cholesky_solve(right, torch.linalg.cholesky(products))
