"""What the training loop asks of a solver. tests/trainers/test_solvers.py holds every solver to it."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

from torch import Tensor

from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, Fold
from speaker_trainers.training.lanes import Lane, Pause


class Solver(ABC):
    """Fits the network of `inputs` to the fold's training rows, one epoch at a time, on one lane.

    An epoch depends only on the seed, the epochs before it and `state()`. So neither a resume nor other trials on the
    device change the result.
    """

    def __init__(self, inputs: Inputs, fold: Fold, lane: Lane, seed: int) -> None:
        self.inputs, self.lane, self.seed = inputs, lane, seed
        # Whether it has allocated what it works with, so that the device's free memory is a guide to more trials.
        self.has_its_memory = False
        # Why it runs eagerly although its lane has graphs.
        self.capture_failure = ""

    @abstractmethod
    def run_epoch(self, earlier_costs: Sequence[float]) -> Generator[Pause, None, Epoch]:
        """Yields often, and returns at least the `train_loss`. `earlier_costs` has one entry for each earlier epoch."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Every tensor that an epoch changes, the network's included. They are live: a resume copies into them."""

    def is_fed(self) -> bool:
        """Whether the batch that it last paused for has been read."""
        return True
