"""Which frames of each clip a network reads, and reading them in batches. Training and prediction share it.

Windows are an integer array of [3, count]: each one's row, first frame and number of frames.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.config import Extraction, TrialConfig
from speaker_trainers.errors import Diverged
from speaker_trainers.features.ragged import Ragged
from speaker_trainers.models.moments import group_moments
from speaker_trainers.models.network import Network, SpeakerMoments

# CPU kernels are compiled per shape, so trimmed batches come in few lengths.
_LENGTH_STEP = 32
_CPU_FRAMES_AT_ONCE = 16_384
_GPU_FRAMES_AT_ONCE = 131_072
# A frame wider than this counts as several.
_USUAL_WIDTH = 256
_PIXELS_PER_FRAME = 32


def cropped(
    config: TrialConfig, lengths: np.ndarray, rows: np.ndarray, random: np.random.Generator | None = None
) -> np.ndarray:
    """One window per row. Fixed unless `random` is given."""
    counts = np.minimum(lengths[rows], config.window_frames)
    spare = lengths[rows] - counts
    if config.length.crop == "random":
        starts = spare // 2 if random is None else random.integers(0, spare + 1)
    else:
        starts = spare if config.length.crop == "left" else np.zeros_like(spare)
    return np.stack([rows, starts, counts]).astype(np.int64)


def evaluated(config: TrialConfig, lengths: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The windows of the rows in order, and how many each row has."""
    if config.length.evaluate == "crop":
        return cropped(config, lengths, rows), np.ones(len(rows), int)
    per_row = -(-lengths[rows] // config.window_frames)
    rows = rows.repeat(per_row)
    numbers = np.arange(len(rows)) - (per_row.cumsum() - per_row).repeat(per_row)
    counts = np.minimum(lengths[rows], config.window_frames)
    # They overlap evenly, so that the last is as long as the others.
    starts = (lengths[rows] - counts) * numbers // (per_row - 1).clip(min=1).repeat(per_row)
    return np.stack([rows, starts, counts]).astype(np.int64), per_row


def mean_of_windows(batches: Sequence[Mapping[str, Tensor]], windows_per_row: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's outputs, from those of its windows in consecutive batches. Raises Diverged unless all are finite."""
    firsts = windows_per_row.cumsum() - windows_per_row
    outputs = {}
    for task in batches[0]:
        of_windows = torch.cat([batch[task] for batch in batches]).cpu().numpy()
        if not np.isfinite(of_windows).all():
            raise Diverged("the network's outputs are not finite")
        outputs[task] = np.add.reduceat(of_windows, firsts) / windows_per_row[:, None]
    return outputs


class Frames(Protocol):
    """One extraction of a corpus, as a device reads it."""

    width: int
    lengths: np.ndarray

    def gather(self, rows: Tensor, starts: Tensor, counts: Tensor, frames: int) -> Tensor:
        """[rows, frames, width] on the device. What lies past a row's count is finite and meaningless."""

    def read_ahead(self, windows: np.ndarray) -> None:
        """Says which [3, clips] batch comes next."""


class FrameSource(Protocol):
    """Every extraction of some clips, as one device reads them."""

    device: torch.device

    def __getitem__(self, extraction: Extraction) -> Frames: ...


class StreamedFrames:
    """Reads each batch from the shards, so a corpus need not fit in memory and processes share the page cache."""

    def __init__(self, ragged: Ragged) -> None:
        self.ragged, self.width, self.lengths = ragged, ragged.width, ragged.length

    def gather(self, rows: Tensor, starts: Tensor, counts: Tensor, frames: int) -> Tensor:
        windows = torch.stack([rows, starts, counts]).cpu().numpy()
        return torch.from_numpy(self.ragged.read(windows, frames)).to(rows.device)

    def read_ahead(self, windows: np.ndarray) -> None:
        self.ragged.read_ahead(windows)


def gather_batch(sources: Sequence[Frames], batch: Tensor, frames: int, *, trim: bool) -> tuple[list[Tensor], Tensor]:
    """The cached features and the mask for a [3, clips] batch. With `trim`, a CPU drops frames that no clip has."""
    rows, starts, counts = batch
    if trim and not batch.is_cuda:
        frames = min(frames, -(-int(counts.max()) // _LENGTH_STEP) * _LENGTH_STEP)
    mask = (torch.arange(frames, device=batch.device) < counts[:, None]).float()[:, :, None]
    return [source.gather(rows, starts, counts, frames) for source in sources], mask


class WindowReader:
    """Reads windows of some rows for one network, in batches of a size that suits the device."""

    def __init__(
        self,
        network: Network,
        sources: Sequence[Frames],
        device: torch.device,
        rows: np.ndarray,
        speakers: np.ndarray | None,
    ) -> None:
        """`sources` are the config's extractions. `speakers` has an entry for each of `rows`; None means all differ."""
        self.config, self.network, self.device = network.config, network, device
        self.sources, self.rows = list(sources), rows
        self.lengths, self.frames = sources[0].lengths, self.config.window_frames
        cost = self.frames * -(-sum(source.width for source in sources) // _USUAL_WIDTH)
        if self.config.model.reads_images:
            cost = max(cost, self.config.model.image_size**2 // _PIXELS_PER_FRAME)
        self.batch_size = max(1, (_GPU_FRAMES_AT_ONCE if device.type == "cuda" else _CPU_FRAMES_AT_ONCE) // cost)
        # Only for a network that normalises by speaker.
        self.speaker_of_row: Tensor | None = None
        if self.config.features.normalize == "speaker":
            self._measure_speakers(rows if speakers is None else speakers)

    def batches(self, windows: np.ndarray) -> Iterator[Tensor]:
        """The windows on the device, a batch at a time. Meanwhile the system reads the frames of the next."""
        for number, batch in enumerate(torch.from_numpy(windows).to(self.device).split(self.batch_size, dim=1), 1):
            following = windows[:, number * self.batch_size : (number + 1) * self.batch_size]
            for source in self.sources:
                source.read_ahead(following)
            yield batch

    def read(
        self, batch: Tensor, sources: Sequence[Frames] | None = None
    ) -> tuple[list[Tensor], Tensor, SpeakerMoments | None]:
        """What the network takes for a batch of windows. `sources` stand in for the reader's own."""
        cached, mask = self._gather(batch, sources or self.sources)
        if self.speaker_of_row is None:
            return cached, mask, None
        speakers = self.speaker_of_row[batch[0]]
        return cached, mask, SpeakerMoments(self._means[speakers, None], self._deviations[speakers, None])

    @torch.no_grad()
    def outputs(self) -> dict[str, np.ndarray]:
        """The network's outputs for each row, as the mean over its windows."""
        windows, windows_per_row = evaluated(self.config, self.lengths, self.rows)
        batches = [self.network.predict(*self.read(batch)) for batch in self.batches(windows)]
        return mean_of_windows(batches, windows_per_row)

    def _gather(self, batch: Tensor, sources: Sequence[Frames]) -> tuple[list[Tensor], Tensor]:
        needs_whole_window = self.network.pads_with_silence or self.config.model.reads_images
        return gather_batch(sources, batch, self.frames, trim=not needs_whole_window)

    def _measure_speakers(self, speakers: np.ndarray) -> None:
        """From these rows alone and without labels, so prediction can do the same."""
        distinct, numbers = np.unique(speakers, return_inverse=True)
        of_row = np.zeros(len(self.lengths), np.int64)
        of_row[self.rows] = numbers
        self.speaker_of_row = torch.from_numpy(of_row).to(self.device)
        batches = (
            (*self.network.derive_features(*self._gather(batch, self.sources)), self.speaker_of_row[batch[0]])
            for batch in self.batches(cropped(self.config, self.lengths, self.rows))
        )
        self._means, self._deviations = group_moments(batches, len(distinct))
