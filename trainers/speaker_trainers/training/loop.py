"""The training loop: a group of fits on one lane, and what is kept of each."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from speaker_trainers.errors import Diverged
from speaker_trainers.models.network import Network
from speaker_trainers.tasks.constraints import Infeasible, first_violation
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.training.checkpoints import Checkpoint, serialize
from speaker_trainers.training.evaluation import Evaluation
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, Failure, FitRows, Job
from speaker_trainers.training.lanes import BrokenCapture, Lane, Pause
from speaker_trainers.training.schedules import has_stalled
from speaker_trainers.training.solvers import solver_for
from speaker_trainers.training.solvers.solver import Problem, Solver


class Group:
    """The fits that share a lane and a solver, and take their epochs together. Each ends in its own time."""

    def __init__(self, members: Sequence["Training"], lane: Lane) -> None:
        self.members, self.lane = members, lane
        # Set by the first turn.
        self.solver: Solver | None = None

    @property
    def active(self) -> list["Training"]:
        return [member for member in self.members if member.is_active]

    def run(self) -> Iterator[Pause]:
        """Yields often, to let others use the device: each Pause says when to advance it again.

        An error is not raised, but becomes the `error` of the members that it ends.
        """
        with _failing(*self.members):
            yield from self._train()

    def _train(self) -> Iterator[Pause]:
        for member in self.active:
            with _failing(member):
                member.build()
        if not self.active:
            return
        self.solver = solver_for(self.members[0].job.config)([member.problem for member in self.active], self.lane)
        for member in self.active:
            with _failing(member):
                yield from member.begin(self.solver)
        while True:
            for member in self.active:
                member.is_finished = member.has_trained_enough()
            if not self.active:
                return
            epochs = yield from self.solver.run_epoch({member.problem: member.costs() for member in self.active})
            for member in self.active:
                with _failing(member):
                    yield from member.end_epoch(epochs[member.problem])
            yield Pause.AFTER_EPOCH

    @property
    def has_its_memory(self) -> bool:
        return self.solver is not None and self.solver.has_its_memory

    def can_resume(self, pause: Pause) -> bool:
        """Whether `run` can go on from this pause without blocking the thread."""
        if pause == Pause.UNTIL_ROOM:
            return self.lane.has_room()
        if pause == Pause.UNTIL_FED and self.solver:
            return self.solver.is_fed()
        return self.lane.is_idle()


class Training:
    """One fit of a group: its network, its curve so far and its best weights.

    Every random draw comes from the job's seed and the epoch, so neither neighbours nor a resume change it.
    """

    def __init__(self, job: Job, fold: FitRows, store: FrameStore, lane: Lane, checkpoint: bytes | None) -> None:
        self.job, self.fold, self.store, self.lane = job, fold, store, lane
        self.curve: list[Epoch] = []
        self.is_finished = False
        self.is_removed = False
        self.error: Failure | None = None
        self._resumed_from = checkpoint
        self._best_weights: dict[str, Tensor] = {}
        self._validates = len(fold.validation) > 0

    @property
    def is_active(self) -> bool:
        return not (self.is_finished or self.is_removed or self.error)

    def build(self) -> None:
        """Makes the network and its `problem`. Raises Infeasible if it violates one of the job's constraints."""
        job, config = self.job, self.job.config
        widths = [self.store[extraction].width for extraction in config.extractions()]
        torch.default_generator.manual_seed(job.seed)
        self._network = Network(config, self.fold.targets, widths, pretrained=True).to(self.store.device)
        if job.constraints:
            measurements = replace(job.measurements, network_bytes=len(self.best_weights()))
            if violation := first_violation(job.constraints, measurements):
                raise Infeasible(violation)
        self.problem = Problem(self._inputs(self.fold.train, for_training=True), self.fold, job.seed, self.store)
        if config.trains_on_components:
            if job.initial_weights is not None:
                raise ValueError("a network with training.components cannot start from another's weights")
        elif job.initial_weights is not None:
            _inherit(self._network, safetensors.torch.load(job.initial_weights))
        elif self._resumed_from is None and config.features.normalize != "none":
            self.problem.inputs.fit_standardization()

    def begin(self, solver: Solver) -> Iterator[Pause]:
        """Takes up its checkpoint, if it has one, and prepares the validation rows."""
        self._solver = solver
        if self._resumed_from is not None:
            saved, self._resumed_from = Checkpoint.from_bytes(self._resumed_from), None
            for name, tensor in solver.state(self.problem).items():
                tensor.copy_(saved.state[name])
            self.curve, self._best_weights = saved.curve, saved.best_weights
        if self._validates:
            yield from self._prepare_validation()

    def has_trained_enough(self) -> bool:
        training = self.job.config.training
        return len(self.curve) >= training.most_epochs or (self._validates and has_stalled(training, self.costs()))

    def end_epoch(self, epoch: Epoch) -> Iterator[Pause]:
        """Validates the network after the solver's `epoch`, and keeps its weights if they are the best so far."""
        if not np.isfinite(epoch["train_loss"]):
            raise Diverged(f"the loss became {epoch['train_loss']} in epoch {len(self.curve) + 1}")
        if self._validates:
            epoch |= yield from self._validate()
        self.curve.append(epoch)
        if self.best_epoch == len(self.curve) - 1:
            self._best_weights = {name: tensor.clone() for name, tensor in self._learned().items()}

    def costs(self) -> list[float]:
        """Of each epoch so far. Lower is better."""
        return [self.job.objective.cost(epoch) if self._validates else epoch["train_loss"] for epoch in self.curve]

    @property
    def best_epoch(self) -> int:
        """The index in `curve` of the epoch whose weights are kept."""
        if self._validates and self.job.config.training.keep == "best":
            return int(np.argmin(self.costs()))
        return len(self.curve) - 1

    def checkpoint(self) -> bytes:
        """Valid only right after its group has yielded AFTER_EPOCH. Holds no frozen weights."""
        return Checkpoint(self.curve, self._solver.state(self.problem), self._best_weights).to_bytes()

    def best_weights(self) -> bytes:
        """The whole network, frozen layers included."""
        return serialize(self._network.state_dict() | self._best_weights)

    def _inputs(self, rows: np.ndarray, *, for_training: bool = False) -> Inputs:
        """Validation treats each clip as a speaker of its own, as a model in use must."""
        speakers = self.fold.speakers[rows] if for_training and self.fold.speakers is not None else None
        return Inputs(self.job.config, self._network, self.store, rows, speakers, augmented=for_training)

    def _learned(self) -> dict[str, Tensor]:
        """What is kept of the best epoch, live."""
        return self._network.trained_state()

    def _prepare_validation(self) -> Iterator[Pause]:
        self._validation = Evaluation(self._inputs(self.fold.validation))
        yield from self._validation.prepare_for_repeats()

    def _validate(self) -> Generator[Pause, None, dict[str, float]]:
        return self._metrics(self.fold.validation, (yield from self._validation.run()))

    def _metrics(self, rows: np.ndarray, outputs: dict[str, np.ndarray]) -> dict[str, float]:
        targets = self.fold.targets
        truth = {task: self.fold.labels[task][rows] for task in outputs}
        predicted = {task: targets[task].decide(values) for task, values in outputs.items()}
        return all_metrics(targets, truth, predicted)


@contextmanager
def _failing(*members: Training) -> Iterator[None]:
    """An error within it ends these members, and no others."""
    try:
        yield
    except BrokenCapture:
        raise
    except Exception as error:
        for member in members:
            if member.is_active:
                member.error = Failure.of(error)


def _inherit(network: Network, weights: dict[str, Tensor]) -> None:
    """Heads start afresh if the number of classes has changed, and newly tuned encoder layers from the hub's."""
    for name, tensor in network.state_dict().items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
        elif not name.startswith(("heads.", "tuned.")):
            raise ValueError(f"the initial weights are of another network: they have no {name} of {list(tensor.shape)}")
