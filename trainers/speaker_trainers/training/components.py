"""The principal components of clips' summaries, fitted once for each fold and shared by every fit that reads them."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speaker_trainers.devices.arithmetic import fastest_precision
from speaker_trainers.features.spectral import LARGEST_CACHED
from speaker_trainers.models.moments import divisor
from speaker_trainers.models.windows import cropped
from speaker_trainers.training.frames import FrameStore
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import FitRows
from speaker_trainers.training.lanes import Pause

# A rotation is fitted to a sample, which bounds its time and memory whatever the corpus's size.
_SAMPLED_CLIPS, _SAMPLED_COPIES = 1536, 512
# Copies vary more than their clips, and would otherwise take most of the components.
_WEIGHT_OF_COPIES = 0.5
# Directions followed beyond those wanted, so that the last wanted ones are found well too.
_SPARE_DIRECTIONS = 16
# Of the first component's variance. Below it, a direction is rounding error.
_LEAST_VARIANCE = 1e-7
# Narrower summaries take no time to rotate, so they keep their full precision.
_WIDE = 1024
_ROWS_AT_ONCE = 256
# Above this, summaries are read again for each fold and not held.
_MOST_HELD_BYTES = 256 << 20


class Rotation(NamedTuple):
    """Standardises summaries, then turns them onto their principal axes: `basis` is [width, components]."""

    mean: Tensor
    deviation: Tensor
    basis: Tensor


@dataclass(frozen=True)
class Components:
    """Every clip of a fit and each of its copies, in the components of each fold's own rotation."""

    rotations: list[Rotation]
    # [folds, clips and copies, components], in 16 bits.
    values: Tensor
    # For each row of the sources, its place in `values`.
    places: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(rotation.basis.nbytes for rotation in self.rotations)

    def read(self, fold: int, rows: np.ndarray) -> Tensor:
        return self.values[fold, torch.from_numpy(self.places[rows]).to(self.values.device)].float()


def component_count(inputs: Inputs) -> int:
    return min(inputs.config.training.components, len(inputs.network.standardize.mean))


def components_of(inputs: Inputs, folds: Sequence[FitRows], store: FrameStore) -> Generator[Pause, None, Components]:
    """A fold's rotation sees only its training rows. The result is the same whether or not the store had it."""
    config = inputs.config
    clips = np.unique(np.concatenate([rows for fold in folds for rows in (fold.train, fold.validation)]))
    summary = (config.audio, config.features, config.summary, None if config.reads_statistics else config.length)
    training_rows = tuple(fold.train.tobytes() for fold in folds)
    alterations, dtype = tuple(config.augmentation.alterations()), working_type(inputs)
    key = (summary, alterations, component_count(inputs), dtype, training_rows, clips.tobytes())
    if (known := store.recall(key)) is not None:
        return known

    rows = inputs.with_copies(clips)
    summaries = _Summaries(inputs, rows, min(store.room_to_keep, _MOST_HELD_BYTES))
    stored_type = torch.bfloat16 if dtype == torch.bfloat16 else torch.float16
    values = torch.empty((len(folds), len(rows), component_count(inputs)), dtype=stored_type, device=inputs.device)
    rotations = []
    for fold in folds:
        rotations.append(_fit_rotation(inputs, summaries, fold.train, dtype))
        yield Pause.UNTIL_IDLE
    bases, done = [rotation.basis.to(dtype) for rotation in rotations], 0
    for x in summaries.batches(rows):
        for of_fold, rotation, basis in zip(values, rotations, bases, strict=True):
            rotated = _standardized(x, rotation.mean, rotation.deviation, dtype) @ basis
            of_fold[done : done + len(x)] = rotated.clamp_(-LARGEST_CACHED, LARGEST_CACHED)
        done += len(x)
        yield Pause.UNTIL_IDLE
    # Other lanes may read it from now on, so it must be complete, which the last pause has seen to.
    components = Components(rotations, values, summaries.places)
    store.share(key, components)
    return components


class _Summaries:
    """Reads the summaries of some rows of the sources, and holds them if there is room."""

    def __init__(self, inputs: Inputs, rows: np.ndarray, room: float) -> None:
        self._inputs = inputs
        self.places = np.zeros(len(inputs.lengths), np.int64)
        self.places[rows] = np.arange(len(rows))
        self._held: Tensor | None = None
        width = len(inputs.network.standardize.mean)
        if len(rows) * width * 4 <= room:
            held = torch.empty((len(rows), width), device=inputs.device)
            for part, x in zip(held.split(_ROWS_AT_ONCE), self.batches(rows), strict=True):
                part.copy_(x)
            self._held = held

    def batches(self, rows: np.ndarray) -> Iterator[Tensor]:
        inputs = self._inputs
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[first : first + _ROWS_AT_ONCE]
            if self._held is None:
                windows = cropped(inputs.config, inputs.lengths, some)
                yield torch.cat([x[:, 0] for x, _ in inputs.frozen_outputs(windows)])
            else:
                yield self._held[torch.from_numpy(self.places[some]).to(inputs.device)]


def _fit_rotation(inputs: Inputs, summaries: _Summaries, train: np.ndarray, dtype: torch.dtype) -> Rotation:
    random = np.random.default_rng(0)
    clips = random.permutation(train)[:_SAMPLED_CLIPS]
    copies = random.permutation(inputs.with_copies(train)[len(train) :])[:_SAMPLED_COPIES]
    # Sums around one clip, since an encoder's channels can lie far from zero.
    centre = next(summaries.batches(clips[:1]))[0]
    sums, squares = torch.zeros_like(centre), torch.zeros_like(centre)
    for x in summaries.batches(clips):
        offsets = x - centre
        sums += offsets.sum(dim=0)
        squares += offsets.square_().sum(dim=0)
    shift = sums / len(clips)
    mean, deviation = centre + shift, divisor(squares / len(clips) - shift * shift)

    rows = np.concatenate([clips, copies])
    sample = torch.empty((len(rows), len(mean)), dtype=dtype, device=inputs.device)
    for part, x in zip(sample.split(_ROWS_AT_ONCE), summaries.batches(rows), strict=True):
        part.copy_(_standardized(x, mean, deviation, dtype))
    sample[len(clips) :] *= _WEIGHT_OF_COPIES
    return Rotation(mean, deviation, _principal_axes(sample, component_count(inputs), random))


def _principal_axes(sample: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """By one round of subspace iteration (Halko et al. 2011). Axes beyond the sample's rank are zero."""
    start = torch.from_numpy(random.standard_normal((count + _SPARE_DIRECTIONS, len(sample)), np.float32)).to(sample)
    # Of the rows. Every product reads `sample` as it lies in memory, which is several times as fast as transposed.
    leading = torch.linalg.qr(functional.linear(start @ sample, sample).float().T).Q.T.contiguous()
    axes = _orthonormal_rows(leading.to(sample.dtype) @ sample)[:count]
    return functional.pad(axes, (0, 0, 0, count - len(axes))).T.contiguous()


def _orthonormal_rows(rows: Tensor) -> Tensor:
    """The right singular vectors, largest first. Those of singular values that are rounding error are zero."""
    rows = rows.float()
    variances, directions = torch.linalg.eigh((rows @ rows.T).double())
    scales = torch.where(variances > _LEAST_VARIANCE * variances[-1], variances.rsqrt(), 0)
    return (directions * scales).flip(1).T.float() @ rows


def _standardized(x: Tensor, mean: Tensor, deviation: Tensor, dtype: torch.dtype) -> Tensor:
    return (x - mean).div_(deviation).to(dtype)


def working_type(inputs: Inputs) -> torch.dtype:
    """What matrix products are computed in while rotating and training."""
    is_wide = len(inputs.network.standardize.mean) > _WIDE
    if is_wide and inputs.config.training.precision == "auto" and fastest_precision(inputs.device) == "bfloat16":
        return torch.bfloat16
    return torch.float32
