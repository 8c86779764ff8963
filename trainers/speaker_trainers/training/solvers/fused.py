"""Gradient descent for the folds of several fits of one shape, as one batched network on principal components."""

from collections.abc import Callable, Generator, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import TrialConfig
from speaker_trainers.models.stacked import StackedMlp
from speaker_trainers.tasks.losses import TaskLoss, TotalLoss
from speaker_trainers.training.components import Components, working_type
from speaker_trainers.training.job import Epoch, FitRows
from speaker_trainers.training.lanes import Lane, Pause
from speaker_trainers.training.optimizer import Optimizer, ParameterGroup
from speaker_trainers.training.sampling import Sampler
from speaker_trainers.training.schedules import learning_rates
from speaker_trainers.training.solvers.on_components import ComponentSolver
from speaker_trainers.training.solvers.solver import EarlierCosts, Problem

# The settings in which the fits of one batched network may differ.
_FREE_SETTINGS: dict = {
    "model": {"dropout", "input_dropout"},
    "augmentation": {"mixup", "mixup_reach", "altered_share"},
    "tasks": {"__all__": {"weight"}},
    "training": {"learning_rate", "weight_decay", "epochs", "keep", "early_stopping", "schedule"},
}
# Drawing noise at every step would take as long as the step. Each fit draws this many batches of it beforehand.
_BATCHES_OF_NOISE = 24
# On a CPU, a pause costs a tenth of a step, and nothing waits for the lane.
_CPU_STEPS_PER_TURN = 64


class FusedDescent(ComponentSolver):
    """Trains as `GradientDescent` does, with one difference: input dropout becomes noise of the same variance.

    Components differ greatly in size, so dropping some is not like dropping inputs. A rotation leaves noise as it is.
    """

    def __init__(self, problems: Sequence[Problem], lane: Lane) -> None:
        super().__init__(problems, lane)
        self._samplers = {problem: _samplers_of(problem) for problem in problems}
        self._step = _Step(self.problems, self.stack, self._samplers[problems[0]])
        self._take_step: Callable[[], None] | None = None
        if lane.device.type == "cpu":
            self.steps_per_turn = _CPU_STEPS_PER_TURN

    @classmethod
    def group_key(cls, config: TrialConfig, fold: FitRows) -> Hashable:
        rows = [rows for part in fold.parts for rows in (part.train, part.validation, *part.labels.values())]
        shape = config.model_dump_json(exclude=_FREE_SETTINGS), bool(config.augmentation.mixup)
        return shape, hash(tuple(each.tobytes() for each in rows))

    def state(self, problem: Problem) -> dict[str, Tensor]:
        return super().state(problem) | self._step.optimizers[self.problems.index(problem)].state()

    def run_epoch(self, earlier_costs: EarlierCosts) -> Generator[Pause, None, dict[Problem, Epoch]]:
        step = self._step
        components = yield from self.open_components()
        step.begin_epoch(components)
        last_rates = {}
        for problem, costs in earlier_costs.items():
            rates = learning_rates(problem.inputs.config.training, costs, step.steps_per_epoch)
            step.plan(problem, self._samplers[problem], rates, np.random.default_rng([problem.seed, len(costs)]))
            last_rates[problem] = float(rates[-1])
        if self._take_step is None:
            self._take_step = self.compile(step, step.state(), torch.Generator(self.lane.device))
        for number in range(step.steps_per_epoch):
            if number and number % self.steps_per_turn == 0:
                self.lane.end_turn()
                yield Pause.UNTIL_ROOM
            self._take_step()
            self.has_its_memory = True
        yield Pause.UNTIL_IDLE
        losses = dict(zip(self.problems, (step.loss_sums / step.steps_per_epoch).tolist(), strict=True))
        for problem, costs in earlier_costs.items():
            # It takes as long as an epoch, so a fit that validates nothing waits for its last.
            if len(problem.fold.validation) or len(costs) + 1 == problem.inputs.config.training.epochs:
                self.update_network(problem)
        return {problem: {"train_loss": losses[problem], "learning_rate": rate} for problem, rate in last_rates.items()}


def _samplers_of(problem: Problem) -> list[Sampler]:
    """One for each fold. Their epochs have one shape, for which a smaller fold repeats a few rows."""
    inputs = problem.inputs
    lengths = inputs.lengths[: inputs.corpus_rows]
    samplers = [Sampler(inputs.config, fold, lengths, inputs.has_copies) for fold in problem.fold.parts]
    batch_size = min(sampler.batch_size for sampler in samplers)
    steps = max(-(-len(sampler.rows) // batch_size) for sampler in samplers)
    for sampler in samplers:
        sampler.batch_size, sampler.steps = batch_size, steps
    return samplers


class _Step:
    """Calling it takes one step for every fold of every problem. It reads only device memory, so a graph can replay it.

    A problem that has ended stays in the batch, with a learning rate of 0.
    """

    def __init__(self, problems: Sequence[Problem], stack: StackedMlp, samplers: Sequence[Sampler]) -> None:
        first, configs = problems[0], [problem.inputs.config for problem in problems]
        self._problems, self._stack, device = list(problems), stack, first.inputs.device
        self._dtype = working_type(first.inputs)
        self._head_sizes = list(first.inputs.network.heads.sizes.values())
        self._losses = [loss.to(device) for loss in _losses_of(first, samplers)]
        weights = [[config.tasks[task].weight for config in configs] for task in sorted(configs[0].tasks)]
        self._task_weights = torch.tensor(weights, device=device)[:, :, None]
        self._learned = [name for name, tensor in stack.tensors.items() if tensor.requires_grad]
        self.optimizers = []
        for number, config in enumerate(configs):
            own = {name: stack.of_fit(number)[name] for name in self._learned}
            self.optimizers.append(Optimizer(config.training, [ParameterGroup(own, 1.0, config.training.weight_decay)]))

        self.steps_per_epoch, batch_size = samplers[0].steps, samplers[0].batch_size
        shape = (self.steps_per_epoch, samplers[0].rows_per_clip, len(problems), len(samplers), batch_size)
        # For each clip of each batch: its row among the losses' labels, and its place among all folds' components.
        self._rows, self._places = (torch.zeros(shape, dtype=torch.int64, device=device) for _ in range(2))
        self._shares = torch.zeros(shape, device=device)
        self._learning_rates = torch.zeros((self.steps_per_epoch, len(problems)), device=device)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self.loss_sums = torch.zeros(len(problems), device=device)

        components = stack.tensors[stack.first_weight].shape[-1]
        drawn = [_noise_of(problem, batch_size, components) for problem in problems]
        self._input_noise, self._masks = (torch.cat(each).to(device, self._dtype) for each in zip(*drawn, strict=True))
        # Which batch of that noise the inputs and each layer get.
        picks = (self.steps_per_epoch, 1 + configs[0].model.layers, len(problems), len(samplers))
        self._picks = torch.zeros(picks, dtype=torch.int64, device=device)

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, live."""
        of_optimizers = [tensor for optimizer in self.optimizers for tensor in optimizer.state().values()]
        return [*(each.data for each in self._stack.tensors.values()), *of_optimizers, self._cursor, self.loss_sums]

    def begin_epoch(self, components: Components) -> None:
        self._components = components
        for tensor in (self._cursor, self.loss_sums, self._learning_rates):
            tensor.zero_()

    def plan(
        self, problem: Problem, samplers: Sequence[Sampler], rates: np.ndarray, random: np.random.Generator
    ) -> None:
        """Lays out one problem's epoch. `rates` has a learning rate for each step."""
        number, inputs, components = self._problems.index(problem), problem.inputs, self._components
        draws = [sampler.epoch(random) for sampler in samplers]
        rows, views, shares = (np.stack(each, axis=2) for each in zip(*draws, strict=True))
        folds = np.arange(len(samplers))[:, None]
        places = components.places[inputs.rows_of_views(rows, views)] + folds * components.values.shape[1]
        picks = number * _BATCHES_OF_NOISE + random.integers(_BATCHES_OF_NOISE, size=self._picks[:, :, number].shape)
        self._rows[:, :, number] = torch.from_numpy(rows + folds * inputs.corpus_rows).to(inputs.device)
        self._places[:, :, number] = torch.from_numpy(places).to(inputs.device)
        self._shares[:, :, number] = torch.from_numpy(shares).to(inputs.device)
        self._picks[:, :, number] = torch.from_numpy(picks).to(inputs.device)
        self._learning_rates[:, number] = torch.from_numpy(rates).to(inputs.device)

    def __call__(self) -> None:
        plans = (self._rows, self._places, self._shares, self._picks, self._learning_rates)
        rows, places, shares, picks, rates = (plan.index_select(0, self._cursor)[0] for plan in plans)
        self._cursor += 1
        x = self._components.values.flatten(0, 1).index_select(0, places.flatten()).to(self._dtype)
        clips, *partners = x.view(len(places), -1, places.shape[-1], x.shape[1])
        if partners:
            clips.lerp_(partners[0], shares[1].view(-1, clips.shape[1], 1).to(self._dtype))
        of_inputs, *of_layers = picks.flatten(1)
        clips += self._input_noise.index_select(0, of_inputs)
        heads = self._stack.heads(clips, [self._masks.index_select(0, each) for each in of_layers])

        by_task = heads.unflatten(0, rows.shape[1:3]).split(self._head_sizes, dim=-1)
        losses = torch.stack([loss(each, rows, shares) for loss, each in zip(self._losses, by_task, strict=True)])
        losses = losses * self._task_weights
        gradients = torch.autograd.grad(losses.sum(), [self._stack.tensors[name] for name in self._learned])
        for number, optimizer in enumerate(self.optimizers):
            places_of_fit = self._stack.places_of(number)
            own = {name: each[places_of_fit].contiguous() for name, each in zip(self._learned, gradients, strict=True)}
            optimizer.apply(own, rates[number])
        self.loss_sums += losses.detach().sum(dim=0).mean(dim=1)


def _losses_of(problem: Problem, samplers: Sequence[Sampler]) -> list[TaskLoss]:
    """For each task in the order of the heads, its loss in all folds."""
    config, folds = problem.inputs.config, problem.fold.parts
    by_fold = [
        TotalLoss(config, fold.targets, fold.labels, sampler.rows).losses
        for fold, sampler in zip(folds, samplers, strict=True)
    ]
    return [TaskLoss.of_folds(losses) for losses in zip(*by_fold, strict=True)]


def _noise_of(problem: Problem, batch_size: int, components: int) -> tuple[Tensor, Tensor]:
    """Batches of what is added to the inputs, [clips, components], and of dropout masks, [width, clips]."""
    model, random = problem.inputs.config.model, torch.Generator().manual_seed(problem.seed)
    deviation = (model.input_dropout / (1 - model.input_dropout)) ** 0.5
    noise = torch.randn((_BATCHES_OF_NOISE, batch_size, components), generator=random) * deviation
    is_kept = torch.rand((_BATCHES_OF_NOISE, model.width, batch_size), generator=random) >= model.dropout
    return noise, is_kept / (1 - model.dropout)
