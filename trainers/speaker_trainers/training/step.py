"""One optimiser step. It reads its batch and learning rate from device memory, so a graph can replay it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.devices.arithmetic import fastest_precision, tf32_in_cudnn
from speaker_trainers.models.layers import RandomLayer
from speaker_trainers.models.windows import StreamedFrames, cropped
from speaker_trainers.tasks.losses import TotalLoss
from speaker_trainers.training.feeding import FedFrames
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Fold
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.optimizer import Optimizer
from speaker_trainers.training.sampling import Sampler

_SMALL_MLP_WEIGHTS = 400_000


class Step:
    """Calling it trains the network on the next batch of the epoch that `plan_epoch` laid out."""

    def __init__(self, inputs: Inputs, fold: Fold) -> None:
        self.inputs, self.config, self.network, device = inputs, inputs.config, inputs.network, inputs.device
        self.sampler = sampler = Sampler(self.config, fold, inputs.lengths[: inputs.corpus_rows])
        self.loss = TotalLoss(self.config, fold.targets, fold.labels, sampler.rows).to(device)
        self.optimizer = Optimizer(self.config.training, self.network, self.loss, device)
        # On a CPU, casting costs a small MLP more than it saves.
        small = self.config.summary and sum(each.numel() for each in self.network.parameters()) < _SMALL_MLP_WEIGHTS
        worthwhile = device.type == "cuda" or not small
        self.is_mixed = self.config.training.precision == "auto" and worthwhile
        # Not float16, whose gradients vanish without loss scaling.
        self.bfloat16 = self.is_mixed and fastest_precision(device) == "bfloat16"

        self.steps_per_epoch = steps = sampler.steps
        self.shares = torch.zeros((steps, sampler.rows_per_clip, sampler.batch_size), device=device)
        self.batches = torch.zeros((steps, 3, self.shares[0].numel()), dtype=torch.int64, device=device)
        self.learning_rates = torch.zeros(steps, device=device)
        self.cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self.loss_sum = torch.zeros((), device=device)
        self._kept: tuple[Tensor, Tensor] | None = None
        self._sources = list(inputs.sources)
        # Each must upload its next batch before a step.
        self.feeders: list[FedFrames] = []

        self.random = torch.Generator(device)
        for module in self.network.modules():
            if isinstance(module, RandomLayer):
                module.generator = self.random

    @property
    def capturable(self) -> bool:
        """Tuned encoder layers run eagerly: transformers does not promise that they never wait for the device."""
        return self.network.tuned is None

    def prepare(self) -> Iterator[Pause]:
        """Once, before the first epoch."""
        yield from self._keep_what_repeats()
        if self._kept is not None or self.inputs.device.type != "cuda":
            return
        for number, source in enumerate(self._sources):
            if isinstance(source, StreamedFrames):
                feeder = FedFrames(source.ragged, self.batches.shape[2], self.inputs.frames, self.inputs.device)
                self._sources[number] = feeder
                self.feeders.append(feeder)

    def _keep_what_repeats(self) -> Iterator[Pause]:
        """Computes once what every epoch would compute alike."""
        config, inputs, augmentation = self.config, self.inputs, self.config.augmentation
        rows = (inputs.rows + inputs.corpus_rows * np.arange(inputs.copies)[:, None]).ravel()
        if config.length.crop == "random" and (inputs.lengths[rows] > inputs.frames).any():
            return
        noisy = (
            augmentation.mixup or augmentation.time_mask or augmentation.frequency_mask or config.model.input_dropout
        )
        if self.network.has_frozen_start and noisy:
            return
        self._kept = yield from inputs.keep(cropped(config, inputs.lengths, rows))
        places = np.zeros(len(inputs.lengths), np.int64)
        places[rows] = np.arange(len(rows))
        self._place_of_row = torch.from_numpy(places).to(inputs.device)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, live."""
        state = {f"network.{name}": tensor for name, tensor in self.network.trained_state().items()}
        state |= {f"loss.{name}": tensor for name, tensor in self.loss.state_dict().items()}
        return {**state, **self.optimizer.state(), "cursor": self.cursor, "loss_sum": self.loss_sum}

    def plan_epoch(self, learning_rates: np.ndarray, random: np.random.Generator) -> None:
        rows, shares = self.sampler.epoch(random)
        windows = cropped(self.config, self.inputs.lengths, rows.ravel(), random).reshape(3, self.steps_per_epoch, -1)
        self._upcoming = iter(windows.swapaxes(0, 1)[1:])
        for feeder in self.feeders:
            feeder.plan(windows.swapaxes(0, 1))
        self.batches.copy_(torch.from_numpy(windows).transpose(0, 1))
        self.shares.copy_(torch.from_numpy(shares))
        self.learning_rates.copy_(torch.from_numpy(learning_rates))
        self.cursor.zero_()
        self.loss_sum.zero_()
        self.network.train()

    def __call__(self) -> None:
        batch, shares, learning_rate = (
            plan.index_select(0, self.cursor)[0] for plan in (self.batches, self.shares, self.learning_rates)
        )
        if self._kept is None:
            if (following := next(self._upcoming, None)) is not None:
                for source in self._sources:
                    source.read_ahead(following)
            x, mask = self.inputs(batch, self._sources)
        else:
            places = self._place_of_row[batch[0]]
            x, mask = (kept.index_select(0, places) for kept in self._kept)
        if self.config.augmentation.mixup:
            (x, partner), (mask, partner_mask) = x.chunk(2), mask.chunk(2)
            x = x.lerp(partner, shares[1, :, None, None] * partner_mask)
        with tf32_in_cudnn(x.device, enabled=self.is_mixed):
            with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False):
                outputs = self.network(x, mask, past_frozen_blocks=self._kept is not None)
            loss = self.loss(outputs, batch[0].view_as(shares) % self.inputs.corpus_rows, shares)
            self.optimizer.descend(loss, learning_rate)
        self.loss_sum += loss.detach()
        self.cursor += 1
