"""The training loop of one trial."""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from speaker_trainers.models.network import Network
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.tasks.objective import cost
from speaker_trainers.training.checkpoints import Checkpoint, serialize
from speaker_trainers.training.evaluation import Evaluation
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Diverged, Epoch, Fold, Job, TooLarge
from speaker_trainers.training.lanes import CaptureFailed, Lane, Pause
from speaker_trainers.training.ridge import fit_ridge
from speaker_trainers.training.schedules import has_stalled, learning_rates
from speaker_trainers.training.step import Step


class Training:
    """One trial on one lane: its network, its curve so far and its best weights.

    Every random draw comes from the job's seed and the epoch, so neither neighbours nor a resume change it.
    """

    def __init__(self, job: Job, fold: Fold, store: FrameStore, lane: Lane) -> None:
        self.job, self.fold, self.store, self.lane = job, fold, store, lane
        self.curve: list[Epoch] = []
        # Whether it has allocated what it trains with, so that the device's free memory is a guide to more trials.
        self.has_its_memory = False
        self.capture_failure = ""
        self._take_step: Callable[[], None] | None = None
        self._steps_per_turn = 1
        self._best_weights: dict[str, Tensor] = {}
        self._validates = len(fold.validation) > 0

    def run(self, checkpoint: bytes | None = None) -> Iterator[Pause]:
        """Yields often, to let others use the device: each Pause says when to advance it again."""
        config, fold = self.job.config, self.fold
        step = self._start(checkpoint)
        if self._validates:
            validation = Evaluation(self._inputs(fold.validation), fold.targets)
            yield from validation.prepare_for_repeats()
        while len(self.curve) < config.training.most_epochs:
            if self._validates and has_stalled(config.training, self._costs()):
                return
            if config.training.optimizer == "ridge":
                epoch = {"train_loss": (yield from fit_ridge(step.inputs, step.loss))}
            else:
                epoch = yield from self._descend(step)
            if not np.isfinite(epoch["train_loss"]):
                raise Diverged(f"the loss became {epoch['train_loss']} in epoch {len(self.curve) + 1}")
            self.curve.append(epoch | (self._metrics((yield from validation.run())) if self._validates else {}))
            if self.best_epoch == len(self.curve) - 1:
                self._best_weights = {name: tensor.clone() for name, tensor in self._network.trained_state().items()}
            yield Pause.AFTER_EPOCH

    def _descend(self, step: Step) -> Generator[Pause, None, Epoch]:
        if self._take_step is None:
            yield from step.prepare()
        random = np.random.default_rng([self.job.seed, len(self.curve)])
        rates = learning_rates(self.job.config.training, self._costs(), step.steps_per_epoch)
        step.plan_epoch(rates, random)
        if self._take_step is None:
            self._take_step = self._compiled(step)
        step.random.manual_seed(int(random.integers(2**63)))
        for number in range(step.steps_per_epoch):
            if number and number % self._steps_per_turn == 0:
                self.lane.end_turn()
                yield Pause.UNTIL_ROOM
            for feeder in step.feeders:
                if not feeder.is_ready():
                    yield Pause.UNTIL_FED
                feeder.upload()
            self._take_step()
            self.has_its_memory = True
        yield Pause.UNTIL_IDLE
        return {"train_loss": step.loss_sum.item() / step.steps_per_epoch, "learning_rate": float(rates[-1])}

    def _compiled(self, step: Step) -> Callable[[], None]:
        """The step as a graph, where the lane and the step allow it."""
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

    def can_resume(self, pause: Pause) -> bool:
        """Whether `run` can go on from this pause without blocking the thread."""
        if pause == Pause.UNTIL_ROOM:
            return self.lane.has_room()
        if pause == Pause.UNTIL_FED:
            return all(feeder.is_ready() for feeder in self._step.feeders)
        return self.lane.is_idle()

    @property
    def best_epoch(self) -> int:
        """The index in `curve` of the epoch whose weights are kept."""
        if self._validates and self.job.config.training.keep == "best":
            return int(np.argmin(self._costs()))
        return len(self.curve) - 1

    def checkpoint(self) -> bytes:
        """Valid only right after `run` has yielded AFTER_EPOCH. Holds no frozen weights."""
        return Checkpoint(self.curve, self._step.state(), self._best_weights).to_bytes()

    def best_weights(self) -> bytes:
        """The whole network, frozen layers included."""
        return serialize(self._network.state_dict() | self._best_weights)

    def _start(self, checkpoint: bytes | None) -> Step:
        config = self.job.config
        widths = [self.store[extraction].width for extraction in config.extractions()]
        torch.default_generator.manual_seed(self.job.seed)
        self._network = Network(config, self.fold.targets, widths, pretrained=True).to(self.store.device)
        if self.job.max_bytes is not None and len(self.best_weights()) > self.job.max_bytes:
            raise TooLarge
        self._step = Step(self._inputs(self.fold.train, for_training=True), self.fold)
        if self.job.initial_weights is not None:
            _inherit(self._network, safetensors.torch.load(self.job.initial_weights))
        elif checkpoint is None and config.features.normalize != "none":
            self._step.inputs.fit_standardization()
        if checkpoint is not None:
            self._restore(Checkpoint.from_bytes(checkpoint))
        return self._step

    def _inputs(self, rows: np.ndarray, *, for_training: bool = False) -> Inputs:
        """Validation treats each clip as a speaker of its own, as a model in use must."""
        speakers = self.fold.speakers[rows] if for_training and self.fold.speakers is not None else None
        return Inputs(self.job.config, self._network, self.store, rows, speakers, augmented=for_training)

    def _costs(self) -> list[float]:
        return [cost(epoch, self.job.objective) if self._validates else epoch["train_loss"] for epoch in self.curve]

    def _metrics(self, outputs: dict[str, np.ndarray]) -> dict[str, float]:
        targets = self.fold.targets
        truth = {task: self.fold.labels[task][self.fold.validation] for task in outputs}
        predicted = {task: targets[task].decide(values) for task, values in outputs.items()}
        return all_metrics(targets, truth, predicted)

    def _restore(self, checkpoint: Checkpoint) -> None:
        for name, tensor in self._step.state().items():
            tensor.copy_(checkpoint.state[name])
        self.curve, self._best_weights = checkpoint.curve, checkpoint.best_weights


def _inherit(network: Network, weights: dict[str, Tensor]) -> None:
    """Heads start afresh if the number of classes has changed, and newly tuned encoder layers from the hub's."""
    for name, tensor in network.state_dict().items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
        elif not name.startswith(("heads.", "tuned.")):
            raise ValueError(f"the initial weights are of another network: they have no {name} of {list(tensor.shape)}")
