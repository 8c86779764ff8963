"""The training loop of one trial."""

from collections.abc import Iterator

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from speaker_trainers.errors import Diverged
from speaker_trainers.models.network import Network
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.training.checkpoints import Checkpoint, serialize
from speaker_trainers.training.evaluation import Evaluation
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Epoch, Fold, Job, TooLarge
from speaker_trainers.training.lanes import Lane, Pause
from speaker_trainers.training.schedules import has_stalled
from speaker_trainers.training.solvers import SOLVERS, Solver


class Training:
    """One trial on one lane: its network, its curve so far and its best weights.

    Every random draw comes from the job's seed and the epoch, so neither neighbours nor a resume change it.
    """

    def __init__(self, job: Job, fold: Fold, store: FrameStore, lane: Lane) -> None:
        self.job, self.fold, self.store, self.lane = job, fold, store, lane
        self.curve: list[Epoch] = []
        # Set by the first turn.
        self.solver: Solver | None = None
        self._best_weights: dict[str, Tensor] = {}
        self._validates = len(fold.validation) > 0

    def run(self, checkpoint: bytes | None = None) -> Iterator[Pause]:
        """Yields often, to let others use the device: each Pause says when to advance it again."""
        config, fold = self.job.config, self.fold
        solver = self._start(checkpoint)
        if self._validates:
            validation = Evaluation(self._inputs(fold.validation))
            yield from validation.prepare_for_repeats()
        while len(self.curve) < config.training.most_epochs:
            if self._validates and has_stalled(config.training, self._costs()):
                return
            epoch = yield from solver.run_epoch(self._costs())
            if not np.isfinite(epoch["train_loss"]):
                raise Diverged(f"the loss became {epoch['train_loss']} in epoch {len(self.curve) + 1}")
            if self._validates:
                epoch |= self._metrics((yield from validation.run()))
            self.curve.append(epoch)
            if self.best_epoch == len(self.curve) - 1:
                self._best_weights = {name: tensor.clone() for name, tensor in self._network.trained_state().items()}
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

    @property
    def best_epoch(self) -> int:
        """The index in `curve` of the epoch whose weights are kept."""
        if self._validates and self.job.config.training.keep == "best":
            return int(np.argmin(self._costs()))
        return len(self.curve) - 1

    def checkpoint(self) -> bytes:
        """Valid only right after `run` has yielded AFTER_EPOCH. Holds no frozen weights."""
        assert self.solver
        return Checkpoint(self.curve, self.solver.state(), self._best_weights).to_bytes()

    def best_weights(self) -> bytes:
        """The whole network, frozen layers included."""
        return serialize(self._network.state_dict() | self._best_weights)

    def _start(self, checkpoint: bytes | None) -> Solver:
        config = self.job.config
        widths = [self.store[extraction].width for extraction in config.extractions()]
        torch.default_generator.manual_seed(self.job.seed)
        self._network = Network(config, self.fold.targets, widths, pretrained=True).to(self.store.device)
        if self.job.max_bytes is not None and len(self.best_weights()) > self.job.max_bytes:
            raise TooLarge
        inputs = self._inputs(self.fold.train, for_training=True)
        self.solver = SOLVERS[config.training.optimizer](inputs, self.fold, self.lane, self.job.seed)
        if self.job.initial_weights is not None:
            _inherit(self._network, safetensors.torch.load(self.job.initial_weights))
        elif checkpoint is None and config.features.normalize != "none":
            inputs.fit_standardization()
        if checkpoint is not None:
            saved = Checkpoint.from_bytes(checkpoint)
            for name, tensor in self.solver.state().items():
                tensor.copy_(saved.state[name])
            self.curve, self._best_weights = saved.curve, saved.best_weights
        return self.solver

    def _inputs(self, rows: np.ndarray, *, for_training: bool = False) -> Inputs:
        """Validation treats each clip as a speaker of its own, as a model in use must."""
        speakers = self.fold.speakers[rows] if for_training and self.fold.speakers is not None else None
        return Inputs(self.job.config, self._network, self.store, rows, speakers, augmented=for_training)

    def _costs(self) -> list[float]:
        return [self.job.objective.cost(epoch) if self._validates else epoch["train_loss"] for epoch in self.curve]

    def _metrics(self, outputs: dict[str, np.ndarray]) -> dict[str, float]:
        targets = self.fold.targets
        truth = {task: self.fold.labels[task][self.fold.validation] for task in outputs}
        predicted = {task: targets[task].decide(values) for task, values in outputs.items()}
        return all_metrics(targets, truth, predicted)


def _inherit(network: Network, weights: dict[str, Tensor]) -> None:
    """Heads start afresh if the number of classes has changed, and newly tuned encoder layers from the hub's."""
    for name, tensor in network.state_dict().items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
        elif not name.startswith(("heads.", "tuned.")):
            raise ValueError(f"the initial weights are of another network: they have no {name} of {list(tensor.shape)}")
