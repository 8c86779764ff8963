"""Gradient descent with Adam or AdamW, replayed from a CUDA graph where the lane has them."""

from collections.abc import Callable, Generator, Sequence

import numpy as np
from torch import Tensor

from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, Fold
from speaker_trainers.training.lanes import CaptureFailed, Lane, Pause
from speaker_trainers.training.schedules import learning_rates
from speaker_trainers.training.solvers.solver import Solver
from speaker_trainers.training.step import Step


class GradientDescent(Solver):
    """An epoch is one pass over the training rows, in batches. It also reports the last `learning_rate`."""

    def __init__(self, inputs: Inputs, fold: Fold, lane: Lane, seed: int) -> None:
        super().__init__(inputs, fold, lane, seed)
        self._step = Step(inputs, fold)
        self._take_step: Callable[[], None] | None = None
        self._steps_per_turn = 1

    def state(self) -> dict[str, Tensor]:
        return self._step.state()

    def is_fed(self) -> bool:
        return all(feeder.is_ready() for feeder in self._step.feeders)

    def run_epoch(self, earlier_costs: Sequence[float]) -> Generator[Pause, None, Epoch]:
        step = self._step
        if self._take_step is None:
            yield from step.prepare()
        random = np.random.default_rng([self.seed, len(earlier_costs)])
        rates = learning_rates(self.inputs.config.training, earlier_costs, step.steps_per_epoch)
        step.plan_epoch(rates, random)
        if self._take_step is None:
            self._take_step = self._compiled()
        step.random.manual_seed(int(random.integers(2**63)))
        for number in range(step.steps_per_epoch):
            if number and number % self._steps_per_turn == 0:
                self.lane.end_turn()
                yield Pause.UNTIL_ROOM
            if not self.is_fed():
                yield Pause.UNTIL_FED
            for feeder in step.feeders:
                feeder.upload()
            self._take_step()
            self.has_its_memory = True
        yield Pause.UNTIL_IDLE
        return {"train_loss": step.loss_sum.item() / step.steps_per_epoch, "learning_rate": float(rates[-1])}

    def _compiled(self) -> Callable[[], None]:
        """The step as a graph, where the lane and the step allow it."""
        step = self._step
        if not step.capturable:
            return step
        try:
            compiled = self.lane.compile(step, step.state().values(), step.random)
        except CaptureFailed as cause:
            self.capture_failure = str(cause).partition("\n")[0]
            return step
        # An eager step holds the thread that feeds every lane, so it takes one step a turn.
        if compiled is not step:
            self._steps_per_turn = self.lane.steps_per_turn
        return compiled
