"""Gradient descent with Adam or AdamW, replayed from a CUDA graph where the lane has them."""

from collections.abc import Callable, Generator, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.devices.arithmetic import fastest_precision, tf32_in_cudnn
from speaker_trainers.models.layers import RandomLayer
from speaker_trainers.tasks.losses import TotalLoss
from speaker_trainers.training.batches import Batches
from speaker_trainers.training.job import Epoch
from speaker_trainers.training.lanes import Lane, Pause
from speaker_trainers.training.optimizer import Optimizer, groups_of
from speaker_trainers.training.schedules import learning_rates
from speaker_trainers.training.solvers.solver import EarlierCosts, Problem, Solver

_SMALL_MLP_WEIGHTS = 400_000


class GradientDescent(Solver):
    """Trains one network. An epoch is one pass over the training rows, and also reports its last `learning_rate`."""

    def __init__(self, problems: Sequence[Problem], lane: Lane) -> None:
        super().__init__(problems, lane)
        (self._problem,) = problems
        self._batches = Batches(self._problem.inputs, self._problem.fold)
        self._step = Step(self._problem, self._batches)
        self._take_step: Callable[[], None] | None = None

    def state(self, problem: Problem) -> dict[str, Tensor]:
        return self._step.state()

    def is_fed(self) -> bool:
        return self._batches.can_upload()

    def run_epoch(self, earlier_costs: EarlierCosts) -> Generator[Pause, None, dict[Problem, Epoch]]:
        problem, batches, step = self._problem, self._batches, self._step
        costs = earlier_costs[problem]
        if self._take_step is None:
            yield from batches.prepare()
        random = np.random.default_rng([problem.seed, len(costs)])
        rates = learning_rates(problem.inputs.config.training, costs, batches.steps_per_epoch)
        batches.plan_epoch(random)
        step.begin_epoch(rates)
        if self._take_step is None:
            self._take_step = self.compile(step, step.state().values(), step.random) if step.capturable else step
        step.random.manual_seed(int(random.integers(2**63)))
        for number in range(batches.steps_per_epoch):
            if number and number % self.steps_per_turn == 0:
                self.lane.end_turn()
                yield Pause.UNTIL_ROOM
            if not batches.can_upload():
                yield Pause.UNTIL_FED
            batches.upload()
            self._take_step()
            self.has_its_memory = True
        yield Pause.UNTIL_IDLE
        loss = step.loss_sum.item() / batches.steps_per_epoch
        return {problem: {"train_loss": loss, "learning_rate": float(rates[-1])}}


class Step:
    """Calling it takes one optimiser step on the next batch. It reads only device memory, so a graph can replay it."""

    def __init__(self, problem: Problem, batches: Batches) -> None:
        config, fold, device = problem.inputs.config, problem.fold, problem.inputs.device
        self._network, self._batches = problem.inputs.network, batches
        self._loss = TotalLoss(config, fold.targets, fold.labels, batches.sampler.rows).to(device)
        self._optimizer = Optimizer(config.training, groups_of(config.training, self._network, self._loss))
        self._learning_rates = torch.zeros(batches.steps_per_epoch, device=device)
        self.loss_sum = torch.zeros((), device=device)

        # On a CPU, casting costs a small MLP more than it saves.
        weights = sum(each.numel() for each in self._network.parameters())
        is_small_mlp = config.summary is not None and weights < _SMALL_MLP_WEIGHTS
        self._is_mixed = config.training.precision == "auto" and (device.type == "cuda" or not is_small_mlp)
        # Not float16, whose gradients vanish without loss scaling.
        self._bfloat16 = self._is_mixed and fastest_precision(device) == "bfloat16"

        self.random = torch.Generator(device)
        for module in self._network.modules():
            if isinstance(module, RandomLayer):
                module.generator = self.random

    @property
    def capturable(self) -> bool:
        """Tuned encoder layers run eagerly: transformers does not promise that they never wait for the device."""
        return self._network.tuned is None

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, live."""
        state = {f"network.{name}": tensor for name, tensor in self._network.trained_state().items()}
        state |= {f"loss.{name}": tensor for name, tensor in self._loss.state_dict().items()}
        return {**state, **self._optimizer.state(), "cursor": self._batches.cursor, "loss_sum": self.loss_sum}

    def begin_epoch(self, learning_rates: np.ndarray) -> None:
        """`learning_rates` has one for each step."""
        self._learning_rates.copy_(torch.from_numpy(learning_rates))
        self.loss_sum.zero_()
        self._network.train()

    def __call__(self) -> None:
        learning_rate = self._learning_rates.index_select(0, self._batches.cursor)[0]
        x, mask, rows, shares = self._batches.take()
        with tf32_in_cudnn(x.device, enabled=self._is_mixed):
            with torch.autocast(x.device.type, torch.bfloat16, enabled=self._bfloat16, cache_enabled=False):
                outputs = self._network(x, mask, past_frozen_blocks=self._batches.are_past_frozen_blocks)
            loss = self._loss(outputs, rows, shares)
            self._optimizer.descend(loss, learning_rate)
        self.loss_sum += loss.detach()
