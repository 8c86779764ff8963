"""The source of a fit's training batches. It reads its plan from device memory, so a graph can replay it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.models.windows import StreamedFrames, cropped
from speaker_trainers.training.feeding import FedFrames
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import FitRows
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.sampling import Sampler


class Batch(NamedTuple):
    """A network's input for one step, and whose labels it has."""

    x: Tensor
    mask: Tensor
    # Corpus rows and their shares of each clip, both [rows per clip, clips]. Mixup has two rows per clip.
    rows: Tensor
    shares: Tensor


class Batches:
    """Samples, crops and mixes the training rows, and computes only once what every epoch would compute alike.

    Call `prepare` once. For each epoch call `plan_epoch`, and then `upload` and `take` for each of `steps_per_epoch`.
    """

    def __init__(self, inputs: Inputs, fold: FitRows) -> None:
        self._inputs, self._config, device = inputs, inputs.config, inputs.device
        self.sampler = sampler = Sampler(self._config, fold, inputs.lengths[: inputs.corpus_rows], inputs.has_copies)
        self.steps_per_epoch = steps = sampler.steps
        # The number of the batch that `take` returns next.
        self.cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self._shares = torch.zeros((steps, sampler.rows_per_clip, sampler.batch_size), device=device)
        self._rows = torch.zeros_like(self._shares, dtype=torch.int64)
        self._windows = torch.zeros((steps, 3, self._shares[0].numel()), dtype=torch.int64, device=device)
        self._kept: tuple[Tensor, Tensor] | None = None
        self._sources = list(inputs.sources)
        self._feeders: list[FedFrames] = []

    @property
    def are_past_frozen_blocks(self) -> bool:
        """Whether the batches have been through the network's frozen start already."""
        return self._kept is not None

    def prepare(self) -> Iterator[Pause]:
        inputs = self._inputs
        yield from self._keep_what_repeats()
        if self._kept is not None or inputs.device.type != "cuda":
            return
        for number, source in enumerate(self._sources):
            if isinstance(source, StreamedFrames):
                feeder = FedFrames(source.ragged, self._windows.shape[2], inputs.frames, inputs.device)
                self._sources[number] = feeder
                self._feeders.append(feeder)

    def plan_epoch(self, random: np.random.Generator) -> None:
        rows, views, shares = self.sampler.epoch(random)
        read = self._inputs.rows_of_views(rows, views).ravel()
        windows = cropped(self._config, self._inputs.lengths, read, random).reshape(3, self.steps_per_epoch, -1)
        self._upcoming = iter(windows.swapaxes(0, 1)[1:])
        for feeder in self._feeders:
            feeder.plan(windows.swapaxes(0, 1))
        self._windows.copy_(torch.from_numpy(windows).transpose(0, 1))
        self._rows.copy_(torch.from_numpy(rows))
        self._shares.copy_(torch.from_numpy(shares))
        self.cursor.zero_()

    def can_upload(self) -> bool:
        """Whether `upload` would not have to wait for the disk."""
        return all(feeder.is_ready() for feeder in self._feeders)

    def upload(self) -> None:
        """Queues the next batch of any features that do not fit on the GPU. A graph cannot do this."""
        for feeder in self._feeders:
            feeder.upload()

    def take(self) -> Batch:
        """The batch at the cursor, which then moves on."""
        windows, rows, shares = (
            plan.index_select(0, self.cursor)[0] for plan in (self._windows, self._rows, self._shares)
        )
        self.cursor += 1
        if self._kept is None:
            if (following := next(self._upcoming, None)) is not None:
                for source in self._sources:
                    source.read_ahead(following)
            x, mask = self._inputs(windows, self._sources)
        else:
            places = self._place_of_row[windows[0]]
            x, mask = (kept.index_select(0, places) for kept in self._kept)
        if self._config.augmentation.mixup:
            (x, partner), (mask, partner_mask) = x.chunk(2), mask.chunk(2)
            x = x.lerp(partner, shares[1, :, None, None] * partner_mask)
        return Batch(x, mask, rows, shares)

    def _keep_what_repeats(self) -> Iterator[Pause]:
        config, inputs, augmentation = self._config, self._inputs, self._config.augmentation
        rows = inputs.with_copies(inputs.rows)
        if config.length.crop == "random" and (inputs.lengths[rows] > inputs.frames).any():
            return
        noisy = (
            augmentation.mixup or augmentation.time_mask or augmentation.frequency_mask or config.model.input_dropout
        )
        if inputs.network.has_frozen_start and noisy:
            return
        self._kept = yield from inputs.keep(cropped(config, inputs.lengths, rows))
        places = np.zeros(len(inputs.lengths), np.int64)
        places[rows] = np.arange(len(rows))
        self._place_of_row = torch.from_numpy(places).to(inputs.device)
