"""What one network reads for given rows: which frames of each clip, and the features derived from them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import TrialConfig
from speaker_trainers.models.network import Network
from speaker_trainers.training.frames import FrameStore, gather_batch

_CPU_FRAMES_AT_ONCE = 16_384
_GPU_FRAMES_AT_ONCE = 131_072
_ROWS_FOR_STATISTICS = 1024


class Inputs:
    def __init__(self, config: TrialConfig, network: Network, store: FrameStore) -> None:
        self.config, self.network, self.device = config, network, store.device
        self.sources = [store[extraction] for extraction in config.extractions()]
        self.lengths = self.sources[0].lengths
        self.frames = config.window_frames
        self._summaries: Tensor | None = None

    @property
    def capturable(self) -> bool:
        return self._summaries is not None or all(source.resident for source in self.sources)

    def windows(self, rows: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """[3, rows]: each row, its first frame and its frame count. Fixed unless `random` is given."""
        counts = np.minimum(self.lengths[rows], self.frames)
        spare = self.lengths[rows] - counts
        if self.config.length.crop == "random":
            starts = spare // 2 if random is None else random.integers(0, spare + 1)
        else:
            starts = spare if self.config.length.crop == "left" else np.zeros_like(spare)
        return np.stack([rows, starts, counts]).astype(np.int64)

    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        if self._summaries is not None:
            return self._summaries[batch[0]], torch.ones((batch.shape[1], 1, 1), device=self.device)
        return self.network.derive(*gather_batch(self.sources, batch, self.frames))

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """The rows in order, with fixed windows."""
        frames_at_once = _GPU_FRAMES_AT_ONCE if self.device.type == "cuda" else _CPU_FRAMES_AT_ONCE
        size = max(1, frames_at_once // (self.frames if self._summaries is None else 4))
        for batch in torch.from_numpy(self.windows(rows)).to(self.device).split(size, dim=1):
            yield self(batch)

    def summarise_once(self, rows: np.ndarray) -> Iterator[None]:
        """Keeps each clip's summary where every epoch would compute the same one."""
        varies = self.config.length.crop == "random" and (self.lengths[rows] > self.frames).any()
        if not self.config.model.pools_first or varies:
            return
        parts = []
        for x, _ in self.batches(rows):
            parts.append(x)
            yield
        summaries = torch.zeros((len(self.lengths), *parts[0].shape[1:]), device=self.device)
        summaries[torch.from_numpy(rows).to(self.device)] = torch.cat(parts)
        self._summaries = summaries

    def fit_standardization(self, rows: np.ndarray) -> None:
        moments = []
        for x, mask in self.batches(rows[:: -(-len(rows) // _ROWS_FOR_STATISTICS)]):
            frames = x[mask[:, :, 0] > 0]
            variance, mean = torch.var_mean(frames, dim=0, correction=0)
            moments.append(torch.stack([torch.full_like(mean, len(frames)), mean, variance]).double())
        counts, means, variances = torch.stack(moments).unbind(dim=1)
        shares = counts / counts.sum(dim=0)
        mean = (shares * means).sum(dim=0)
        deviation = (shares * (variances + (means - mean).square())).sum(dim=0).sqrt()
        self.network.standardize.mean.copy_(mean)
        # A channel that never varied in training is not blown up when it does later.
        self.network.standardize.deviation.copy_(torch.where(deviation > 1e-2, deviation, 1.0))

    def outputs(self, rows: np.ndarray) -> Iterator[dict[str, Tensor]]:
        """The heads' outputs, batch by batch, in float32 and evaluation mode."""
        self.network.eval()
        for x, mask in self.batches(rows):
            with torch.no_grad():
                outputs = self.network(x, mask)
            yield outputs
