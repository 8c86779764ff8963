"""The rows of each training step, drawn on the host: oversampling, altered views and mixup's partners."""

from typing import NamedTuple

import numpy as np

from speaker_trainers.config import TrialConfig
from speaker_trainers.training.job import FitRows

_BATCHES_SORTED_TOGETHER = 8


class Draws(NamedTuple):
    """What an epoch trains on. Each is [steps, rows per clip, batch size], and mixup has two rows per clip."""

    # Of the corpus.
    rows: np.ndarray
    # 0 for the clip as it is, or else the number of one of the config's alterations, from 1.
    views: np.ndarray
    # Each row's part in its clip.
    shares: np.ndarray


class Sampler:
    """Lays out each epoch's batches, all of one shape."""

    def __init__(self, config: TrialConfig, fold: FitRows, lengths: np.ndarray) -> None:
        """`lengths` are the frames of each corpus row."""
        self.augmentation = config.augmentation
        saves_work = config.length.mask_padding and config.summary is None and not config.model.reads_images
        self.frames = lengths.clip(max=config.window_frames) if saves_work and config.training.batch_by_length else None
        self.alterations = len(config.augmentation.alterations())
        self.groups = _strata(fold) if config.training.oversample else [fold.train]
        self.group_size = max(map(len, self.groups))
        self.rows = np.concatenate([np.resize(group, self.group_size) for group in self.groups])
        self.batch_size = min(config.training.batch_size, len(self.rows))
        self.steps = -(-len(self.rows) // self.batch_size)
        self.rows_per_clip = 2 if config.augmentation.mixup else 1
        numeric = [task for task in sorted(config.tasks) if not fold.targets[task].classes]
        self.neighbourhood = fold.labels[numeric[0]] if numeric else None

    def epoch(self, random: np.random.Generator) -> Draws:
        repeated = [np.resize(random.permutation(group), self.group_size) for group in self.groups]
        order = repeated[0] if len(repeated) == 1 else random.permutation(np.concatenate(repeated))
        # The last batch is filled up with rows from the first, so that all have one shape.
        order = np.resize(order, self.steps * self.batch_size)
        if self.frames is not None:
            order = self._by_length(order, self.frames, random)
        rows, shares = order[None], np.ones((1, len(order)))
        if mixup := self.augmentation.mixup:
            # The larger share goes to the clip whose length the mixture keeps.
            share = 0.5 + np.abs(random.beta(mixup, mixup, len(order)) - 0.5)
            rows, shares = np.stack([order, self._partners(order, random)]), np.stack([share, 1 - share])
        views = np.zeros_like(rows)
        if self.alterations:
            altered = random.random(rows.shape) < self.augmentation.altered_share
            views = altered * random.integers(1, self.alterations + 1, rows.shape)
        shape = (self.rows_per_clip, self.steps, self.batch_size)
        return Draws(*(each.reshape(shape).swapaxes(0, 1) for each in (rows, views, shares)))

    def _by_length(self, order: np.ndarray, frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Sorted only within a few batches at a time, so that a clip's batch mates still change every epoch."""
        pools = np.arange(len(order)) // (self.batch_size * _BATCHES_SORTED_TOGETHER)
        batches = order[np.lexsort((frames[order], pools))].reshape(self.steps, self.batch_size)
        return random.permutation(batches).ravel()

    def _partners(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.neighbourhood is None:
            return random.permutation(rows)
        # The rows come shuffled, so a stable sort breaks ties at random.
        by_label = self.neighbourhood[rows].argsort(kind="stable")
        ranks, reach = by_label.argsort(), max(1, round(self.augmentation.mixup_reach * len(rows)))
        return rows[by_label[random.integers((ranks - reach).clip(min=0), (ranks + reach + 1).clip(max=len(rows)))]]


def _strata(fold: FitRows) -> list[np.ndarray]:
    if fold.strata is None:
        raise ValueError("training.oversample needs each row's accent and gender, and the fold has no strata")
    strata = fold.strata[fold.train]
    return [fold.train[strata == stratum] for stratum in np.unique(strata)]
