"""A network's inputs during training, where what every epoch would compute alike is computed once."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import TrialConfig
from speaker_trainers.models.moments import group_moments
from speaker_trainers.models.network import Network
from speaker_trainers.models.windows import Frames, WindowReader, cropped
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.lanes import Pause

_ROWS_FOR_STATISTICS = 1024


class Inputs(WindowReader):
    """The training or validation rows of one fit, read from the device's store and prepared for its network."""

    def __init__(
        self,
        config: TrialConfig,
        network: Network,
        store: FrameStore,
        rows: np.ndarray,
        speakers: np.ndarray | None,
        *,
        augmented: bool = False,
    ) -> None:
        """`speakers` has one entry for each of `rows`. If `augmented`, altered copies follow the corpus's own rows."""
        copies = [config.copies(each) if augmented else (each,) for each in config.extractions()]
        super().__init__(network, [store.chained(each) for each in copies], store.device, rows, speakers)
        self.copies = len(copies[0])
        self.corpus_rows = len(self.lengths) // self.copies
        # Views are cached for only some of a large corpus's clips.
        self.has_copies: np.ndarray = self.lengths.reshape(self.copies, -1).min(axis=0) > 0
        self._room = store.room_to_keep
        if self.speaker_of_row is not None:
            self.speaker_of_row = self.speaker_of_row[: self.corpus_rows].repeat(self.copies)

    def __call__(self, batch: Tensor, sources: Sequence[Frames] | None = None) -> tuple[Tensor, Tensor]:
        """The network's input and mask for a batch of windows. `sources` stand in for the store's."""
        return self.network.prepare(*self.read(batch, sources))

    def rows_of_views(self, corpus_rows: np.ndarray, views: np.ndarray | int) -> np.ndarray:
        """Where the sources have these views of these clips. View 0 is the clip as it is."""
        return corpus_rows + self.corpus_rows * views

    def with_copies(self, corpus_rows: np.ndarray) -> np.ndarray:
        """Where the sources have these clips, and then each kind of copy of those that have any."""
        copied = self.rows_of_views(corpus_rows[self.has_copies[corpus_rows]], np.arange(1, self.copies)[:, None])
        return np.concatenate([corpus_rows, copied.ravel()])

    def frozen_outputs(self, windows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches taken through all that training cannot change."""
        for batch in self.batches(windows):
            yield self.network.apply_frozen_blocks(*self(batch))

    def keep(self, windows: np.ndarray) -> Generator[Pause, None, tuple[Tensor, Tensor] | None]:
        """`frozen_outputs` for all windows at once, where that spares each epoch real work and fits in memory."""
        if not self.network.has_frozen_start and (self.config.summary is None or self.config.features.tuned_layers):
            return None
        self.network.eval()
        kept, count, done = None, windows.shape[1], 0
        for x, mask in self.frozen_outputs(windows):
            if kept is None:
                if (x[0].nbytes + mask[0].nbytes) * count > self._room:
                    return None
                kept = x.new_empty((count, *x.shape[1:])), mask.new_empty((count, *mask.shape[1:]))
            kept[0][done : done + len(x)], kept[1][done : done + len(x)] = x, mask
            done += len(x)
            yield Pause.UNTIL_IDLE
        return kept

    @torch.no_grad()
    def fit_standardization(self) -> None:
        windows = cropped(self.config, self.lengths, self.rows[:: -(-len(self.rows) // _ROWS_FOR_STATISTICS)])
        batches = (self.network.unstandardized(*self(each)) for each in self.batches(windows))
        group = torch.zeros(1, dtype=torch.int64, device=self.device)
        # Each batch as one long clip.
        mean, deviation = group_moments(
            ((x.flatten(0, 1)[None], mask.flatten(0, 1)[None], group) for x, mask in batches), 1
        )
        self.network.standardize.mean.copy_(mean[0])
        self.network.standardize.deviation.copy_(deviation[0])
