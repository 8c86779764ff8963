"""What one network reads for given windows of given rows."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.front_end import pad_with_silence
from speaker_trainers.models.moments import masked_moments
from speaker_trainers.models.network import Network
from speaker_trainers.training.frames import Frames, FrameStore, gather_batch
from speaker_trainers.training.lanes import Pause
from speaker_trainers.training.normalization import divisor, group_moments
from speaker_trainers.training.windows import cropped

_CPU_FRAMES_AT_ONCE = 16_384
_GPU_FRAMES_AT_ONCE = 131_072
# A frame wider than this counts as several.
_USUAL_WIDTH = 256
_PIXELS_PER_FRAME = 32
_ROWS_FOR_STATISTICS = 1024


class Inputs:
    """Turns windows of some rows into a network's input: gathers, derives, normalises and pools their features."""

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
        self.config, self.network, self.device, self.rows = config, network, store.device, rows
        copies = [config.copies(each) if augmented else (each,) for each in config.extractions()]
        self.sources = [store.chained(each) for each in copies]
        self.lengths, self.copies = self.sources[0].lengths, len(copies[0])
        self.corpus_rows = len(self.lengths) // self.copies
        self.frames, self._room = config.window_frames, store.room_to_keep
        self._pads = not config.length.mask_padding and not config.reads_statistics
        cost = self.frames * -(-sum(source.width for source in self.sources) // _USUAL_WIDTH)
        if config.model.reads_images:
            cost = max(cost, config.model.image_size**2 // _PIXELS_PER_FRAME)
        self.batch_size = max(1, (_GPU_FRAMES_AT_ONCE if self.device.type == "cuda" else _CPU_FRAMES_AT_ONCE) // cost)
        if config.features.normalize == "speaker":
            self._measure_speakers(rows if speakers is None else speakers)

    def __call__(self, batch: Tensor, sources: Sequence[Frames] | None = None) -> tuple[Tensor, Tensor]:
        """The network's input and mask for a [3, clips] batch of windows. `sources` stand in for the store's."""
        x, mask = self._features(batch, sources or self.sources)
        normalize = self.config.features.normalize
        if normalize == "speaker":
            speakers = self._speaker_of_row[batch[0] % self.corpus_rows]
            x = (x - self._speaker_means[speakers, None]) / self._speaker_divisors[speakers, None]
        elif normalize in ("clip", "clip_mean"):
            mean, variance = masked_moments(x, mask)
            x = (x - mean) / divisor(variance) if normalize == "clip" else x - mean
        return self.network.summarise(x, mask)

    def read_ahead(self, windows: np.ndarray) -> None:
        for source in self.sources:
            source.read_ahead(windows)

    def batches(self, windows: np.ndarray) -> Iterator[Tensor]:
        for number, batch in enumerate(torch.from_numpy(windows).to(self.device).split(self.batch_size, dim=1), 1):
            self.read_ahead(windows[:, number * self.batch_size :][:, : self.batch_size])
            yield batch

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

    def _features(self, batch: Tensor, sources: Sequence[Frames]) -> tuple[Tensor, Tensor]:
        trim = not self._pads and not self.config.model.reads_images
        cached, mask = gather_batch(sources, batch, self.frames, trim=trim)
        if self._pads:
            cached, mask = pad_with_silence(self.config, cached, mask), torch.ones_like(mask)
        return self.network.front_end(cached, mask), mask

    def _measure_speakers(self, speakers: np.ndarray) -> None:
        """From these rows alone and without labels, so prediction can do the same."""
        distinct, numbers = np.unique(speakers, return_inverse=True)
        of_row = np.zeros(self.corpus_rows, np.int64)
        of_row[self.rows] = numbers
        self._speaker_of_row = torch.from_numpy(of_row).to(self.device)
        windows = self.batches(cropped(self.config, self.lengths, self.rows))
        batches = ((*self._features(each, self.sources), self._speaker_of_row[each[0]]) for each in windows)
        self._speaker_means, self._speaker_divisors = group_moments(batches, len(distinct))
