"""The training loop of one trial."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.models.network import Network
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.tasks.objective import cost
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.checkpoints import Checkpoint, serialize
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Diverged, Epoch, Fold, Job
from speaker_trainers.training.lanes import Lane
from speaker_trainers.training.schedules import learning_rates
from speaker_trainers.training.step import Step


class Training:
    """Every random draw comes from the job's seed and the epoch, so neither neighbours nor a resume change it."""

    def __init__(self, job: Job, fold: Fold, store: FrameStore, lane: Lane) -> None:
        self.job, self.fold, self.store, self.lane = job, fold, store, lane
        self.curve: list[Epoch] = []
        self._best_weights: dict[str, Tensor] = {}

    def run(self, checkpoint: bytes | None = None) -> Iterator[bool]:
        """Yields often, to let others use the device: True after an epoch. Advance it only while its lane is idle."""
        config, fold = self.job.config, self.fold
        widths = [self.store[extraction].width for extraction in config.extractions()]
        torch.default_generator.manual_seed(self.job.seed)
        network = Network(config, fold.targets, widths).to(self.store.device)
        inputs = Inputs(config, network, self.store)
        for _ in inputs.summarise_once(np.concatenate([fold.train, fold.validation])):
            yield False
        # On a CPU, casting costs a small MLP more than it saves.
        worthwhile = self.store.device.type == "cuda" or not config.model.pools_first
        bfloat16 = config.training.precision == "auto" and worthwhile and self.lane.has_bfloat16()
        self._step = step = Step(inputs, fold, bfloat16=bfloat16)
        if checkpoint is None:
            inputs.fit_standardization(fold.train)
        else:
            self._restore(Checkpoint.from_bytes(checkpoint))

        take_step: Callable[[], None] | None = None
        while len(self.curve) < config.training.epochs:
            random = np.random.default_rng([self.job.seed, len(self.curve)])
            costs = [cost(epoch, self.job.objective) for epoch in self.curve]
            rates = learning_rates(config.training, costs, step.steps_per_epoch)
            step.plan_epoch(fold.train, rates, random)
            if take_step is None:
                take_step = self.lane.compile(step, step.state().values(), step.random) if inputs.capturable else step
            step.random.manual_seed(int(random.integers(2**63)))
            for number in range(1, step.steps_per_epoch + 1):
                take_step()
                if number % self.lane.steps_per_turn == 0:
                    yield False

            outputs = []
            for batch_outputs in inputs.outputs(fold.validation):
                outputs.append(batch_outputs)
                yield False
            loss = step.loss_sum.item() / step.steps_per_epoch
            if not np.isfinite(loss):
                raise Diverged(f"the loss became {loss} in epoch {len(self.curve) + 1}")
            truth = {task: fold.labels[task][fold.validation] for task in config.tasks}
            metrics = all_metrics(fold.targets, truth, decide(outputs, fold.targets))
            if cost(metrics, self.job.objective) < min(costs, default=np.inf):
                self._best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            self.curve.append({"train_loss": loss, "learning_rate": float(rates[-1]), **metrics})
            yield True

    def checkpoint(self) -> bytes:
        """Valid only right after `run` has yielded True."""
        return Checkpoint(self.curve, self._step.state(), self._best_weights).to_bytes()

    def best_weights(self) -> bytes:
        return serialize(self._best_weights)

    def _restore(self, checkpoint: Checkpoint) -> None:
        for name, tensor in self._step.state().items():
            tensor.copy_(checkpoint.state[name])
        self.curve, self._best_weights = checkpoint.curve, checkpoint.best_weights


def decide(outputs: Sequence[Mapping[str, Tensor]], targets: Mapping[str, Target]) -> dict[str, np.ndarray]:
    """From batches of outputs to one encoded prediction per task and clip."""
    joined = {task: torch.cat([batch[task] for batch in outputs]).cpu().numpy() for task in outputs[0]}
    if not all(np.isfinite(values).all() for values in joined.values()):
        raise Diverged("the network's outputs are not finite")
    return {task: targets[task].decide(values) for task, values in joined.items()}
