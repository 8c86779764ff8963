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

    def __init__(self, config: TrialConfig, fold: FitRows, lengths: np.ndarray, has_copies: np.ndarray) -> None:
        """`lengths` are the frames of each corpus row, and `has_copies` says which have every altered copy."""
        self.augmentation = config.augmentation
        saves_work = config.length.mask_padding and config.summary is None and not config.model.reads_images
        self.frames = lengths.clip(max=config.window_frames) if saves_work and config.training.batch_by_length else None
        self.alterations = len(config.augmentation.alterations())
        self.groups = _strata(fold) if config.training.oversample else [fold.train]
        self.group_size = max(map(len, self.groups))
        self.rows = np.concatenate([np.resize(group, self.group_size) for group in self.groups])
        self.has_copies, self.rows_with_copies = has_copies, self.rows[has_copies[self.rows]]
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
        views = np.zeros_like(order)
        if self.alterations and len(self.rows_with_copies):
            order, views = self._altered(order, random)
        places = np.arange(len(order)) if self.frames is None else self._by_length(self.frames[order], random)
        places, shares = places[None], np.ones((1, len(order)))
        if mixup := self.augmentation.mixup:
            # The larger share goes to the clip whose length the mixture keeps.
            share = 0.5 + np.abs(random.beta(mixup, mixup, len(order)) - 0.5)
            partners = places[0, self._partners(order[places[0]], random)]
            places, shares = np.stack([places[0], partners]), np.stack([share, 1 - share])
        rows, views = order[places], views[places]
        shape = (self.rows_per_clip, self.steps, self.batch_size)
        return Draws(*(each.reshape(shape).swapaxes(0, 1) for each in (rows, views, shares)))

    def _altered(self, rows: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and the copy that is read of each. For a clip that has no copies, another clip's stands in."""
        is_altered = random.random(len(rows)) < self.augmentation.altered_share
        stand_ins = self.rows_with_copies[random.integers(len(self.rows_with_copies), size=len(rows))]
        rows = np.where(is_altered & ~self.has_copies[rows], stand_ins, rows)
        return rows, is_altered * random.integers(1, self.alterations + 1, len(rows))

    def _by_length(self, frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """An order for clips of these lengths. It sorts only a few batches at a time, so batch mates still change."""
        pools = np.arange(len(frames)) // (self.batch_size * _BATCHES_SORTED_TOGETHER)
        return random.permutation(np.lexsort((frames, pools)).reshape(self.steps, self.batch_size)).ravel()

    def _partners(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each of the rows, the place among them of the one that it is mixed with."""
        if self.neighbourhood is None:
            return random.permutation(len(rows))
        # The rows come shuffled, so a stable sort breaks ties at random.
        by_label = self.neighbourhood[rows].argsort(kind="stable")
        ranks, reach = by_label.argsort(), max(1, round(self.augmentation.mixup_reach * len(rows)))
        return by_label[random.integers(np.maximum(ranks - reach, 0), np.minimum(ranks + reach + 1, len(rows)))]


def _strata(fold: FitRows) -> list[np.ndarray]:
    if fold.strata is None:
        raise ValueError("training.oversample needs each row's accent and gender, and the fold has no strata")
    strata = fold.strata[fold.train]
    return [fold.train[strata == stratum] for stratum in np.unique(strata)]
