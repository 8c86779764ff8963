"""What the training loop asks of a solver. tests/trainers/test_solvers.py holds every solver to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from speaker_trainers.config import TrialConfig
from speaker_trainers.errors import first_line
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, FitRows
from speaker_trainers.training.lanes import CaptureFailed, Lane, Pause


@dataclass(frozen=True, eq=False)
class Problem:
    """One fit as a solver is given it: the network of `inputs`, to be fitted to the fold's training rows."""

    inputs: Inputs
    fold: FitRows
    seed: int
    store: FrameStore


# For each problem that is still being trained, the cost of each epoch that it has had.
EarlierCosts = Mapping[Problem, Sequence[float]]


class Solver(ABC):
    """Fits a group of networks on one lane, an epoch at a time. Unless it has a `group_key`, each group is of one.

    A problem's epoch depends only on its seed, its earlier costs and its `state`. So the result is changed neither by a
    resume, nor by the rest of its group, nor by other lanes.
    """

    def __init__(self, problems: Sequence[Problem], lane: Lane) -> None:
        self.lane = lane
        # Whether it has allocated what it works with, so that the device's free memory is a guide to more fits.
        self.has_its_memory = False
        # Why it runs eagerly although its lane has graphs.
        self.capture_failure = ""
        # An eager step holds the thread that feeds every lane, so it takes one step a turn.
        self.steps_per_turn = 1

    @classmethod
    def group_key(cls, config: TrialConfig, fold: FitRows) -> Hashable | None:
        """Waiting fits with equal keys, on the same features, become one group. One whose key is None stays alone."""
        return None

    @abstractmethod
    def run_epoch(self, earlier_costs: EarlierCosts) -> Generator[Pause, None, dict[Problem, Epoch]]:
        """Trains just these problems, yielding often. Returns at least the `train_loss` of each.

        The others have ended. An error ends the whole group, but a loss that is not finite ends only its own fit.
        """

    @abstractmethod
    def state(self, problem: Problem) -> dict[str, Tensor]:
        """Every tensor that its epochs change, the network's included. They are live: a resume copies into them."""

    def is_fed(self) -> bool:
        """Whether the batch that it last paused for has been read."""
        return True

    def compile(self, step: Callable[[], None], state: Iterable[Tensor], random: torch.Generator) -> Callable[[], None]:
        """The step as a graph, where the lane allows it."""
        try:
            compiled = self.lane.compile(step, state, random)
        except CaptureFailed as cause:
            self.capture_failure = first_line(cause)
            return step
        if compiled is not step:
            self.steps_per_turn = self.lane.steps_per_turn
        return compiled
