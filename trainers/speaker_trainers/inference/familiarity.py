"""How far a clip lies from the speech that a model learned from. Needs no torch.

A clip is summarised by its frozen features' mean and deviation over time. The training clips' summaries vary mostly
along a few directions, their principal components. A clip is unfamiliar if it lies too far along those directions
(Mahalanobis distance), or too far from the space that they span (reconstruction error).

Only averages over many speakers are stored, never a clip's or a speaker's own summary.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from speaker_trainers.arrays import interpolate, namespace
from speaker_trainers.config import Extraction, TrialConfig
from speaker_trainers.inference.formats import UnreadableModel

FAMILIARITY_FILE = "familiarity.safetensors"
# With as many directions as speakers, they would span each speaker's own voice.
_MOST_DIRECTIONS, _SPEAKERS_PER_DIRECTION = 16, 4
_FOLDS = 4
# Of held-out speakers' clips, this share is within the limit of each of the two distances.
_SHARE_WITHIN_LIMIT = 0.99
_MOST_SHORT_BANDS, _CLIPS_PER_BAND = 3, 100
# A feature that did not vary in training is not blown up when it does later.
_SMALLEST_DEVIATION = 1e-3
_POWER_ITERATIONS = 3
# The file's header and its small arrays.
_OTHER_BYTES = 1000


def summary_of(frames: np.ndarray, extraction: Extraction) -> np.ndarray:
    """One vector for a clip's cached [frames, width]. An extraction without frames is that already."""
    xp = namespace(frames)
    frames = xp.astype(frames, xp.float32)
    if not extraction.frames_per_second:
        return frames[0, :]
    return xp.concat([xp.mean(frames, axis=0), xp.std(frames, axis=0)])


def leading_member(configs: Sequence[TrialConfig], shares: Sequence[Mapping[str, float]]) -> int:
    """The member whose features describe a clip best.

    Those are the features that the model relies on most, an encoder's if it has any. Of the members that read them,
    this one has the largest share.
    """
    totals = [sum(own.values()) for own in shares]
    reliance: dict[object, float] = defaultdict(float)
    for config, total in zip(configs, totals, strict=True):
        reliance[config.extractions()] += total
    ranks = [
        (config.features.kind == "encoder", reliance[config.extractions()], total)
        for config, total in zip(configs, totals, strict=True)
    ]
    return ranks.index(max(ranks))


@dataclass(frozen=True)
class Components:
    """The principal components of some standardised summaries."""

    mean: np.ndarray
    deviation: np.ndarray
    # [directions, width], orthonormal, and the summaries' deviation along each.
    directions: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, summaries: np.ndarray, count: int) -> "Components":
        """By subspace iteration, which costs a small part of a full decomposition."""
        mean, deviation = summaries.mean(axis=0), summaries.std(axis=0)
        deviation[deviation < _SMALLEST_DEVIATION] = 1
        standard = (summaries - mean) / deviation
        basis = np.random.default_rng(0).standard_normal((len(standard), 2 * count), np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(standard @ (standard.T @ basis)).Q
        _, values, directions = np.linalg.svd(basis.T @ standard, full_matrices=False)
        spreads = (values[:count] / len(standard) ** 0.5).clip(min=_SMALLEST_DEVIATION)
        return cls(mean, deviation, np.ascontiguousarray(directions[:count]), spreads)

    def distances(self, summaries: np.ndarray) -> np.ndarray:
        """[clips, 2]: along the directions, and away from them."""
        standard = (summaries - self.mean) / self.deviation
        along = standard @ self.directions.T
        away = standard - along @ self.directions
        xp = namespace(summaries)
        return xp.sqrt(xp.stack([xp.sum(xp.square(each), axis=1) for each in (along / self.spreads, away)], axis=1))


@dataclass(frozen=True)
class Familiarity:
    """What a model's training speech is like, and how far from it the clips of other speakers of its corpus lie."""

    # Summaries are of this member's first extraction.
    member: int
    components: Components
    # A short clip's summary is noisy, so it lies further out. `limits` is [lengths, 2], for clips of these `seconds`.
    seconds: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(
        cls,
        member: int,
        summaries: np.ndarray,
        speakers: np.ndarray,
        seconds: np.ndarray | None,
        most_bytes: float = np.inf,
    ) -> "Familiarity | None":
        """For the limits, each clip is measured against components that were fitted without its speaker.

        Without `seconds`, one limit serves every length. None if there are too few speakers, or too few bytes.
        """
        distinct, numbers = np.unique(speakers, return_inverse=True)
        # Beside the directions there are the mean and the deviation.
        affordable = (most_bytes - _OTHER_BYTES) / summaries[0].nbytes - 2
        count = int(min(len(distinct) // _SPEAKERS_PER_DIRECTION, _MOST_DIRECTIONS, affordable))
        if count < 1:
            return None
        distances = np.empty((len(summaries), 2))
        for fold in range(_FOLDS):
            held_out = numbers % _FOLDS == fold
            distances[held_out] = Components.fit(summaries[~held_out], count).distances(summaries[held_out])
        # The conformal quantile. It is speakers who are independent.
        share = min(1.0, _SHARE_WITHIN_LIMIT * (1 + 1 / len(distinct)))
        bands = {0.0: np.arange(len(summaries))} if seconds is None else _bands_by_length(seconds)
        limits = np.array([np.quantile(distances[rows], share, axis=0) for rows in bands.values()])
        components = Components.fit(summaries, count)
        return cls(member, components, np.array(list(bands)), limits.clip(min=_SMALLEST_DEVIATION))

    @property
    def depends_on_length(self) -> bool:
        return len(self.seconds) > 1

    def unfamiliarity(self, summaries: np.ndarray, seconds: np.ndarray | None = None) -> np.ndarray:
        """[clips, 1]: the larger distance as a multiple of its limit. Without `seconds`, clips are taken to be long."""
        seconds = np.full(len(summaries), np.inf) if seconds is None else seconds
        xp = namespace(summaries)
        limits = xp.stack([interpolate(seconds, self.seconds, each) for each in self.limits.T], axis=1)
        return xp.max(self.components.distances(summaries) / limits, axis=1, keepdims=True)

    def save(self, model_folder: Path) -> None:
        arrays = asdict(self.components) | {"seconds": self.seconds, "limits": self.limits}
        arrays["member"] = np.array([self.member])
        (model_folder / FAMILIARITY_FILE).write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, model_folder: Path) -> "Familiarity | None":
        """None for a model that has none, as in format 1."""
        if not (path := model_folder / FAMILIARITY_FILE).exists():
            return None
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            member, seconds, limits = (arrays.pop(name) for name in ("member", "seconds", "limits"))
            return cls(member.item(), Components(**arrays), seconds, limits)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise UnreadableModel(f"{path} is damaged: {error}") from error


def _bands_by_length(seconds: np.ndarray) -> dict[float, np.ndarray]:
    """Rows by their median length. The longer half is one band.

    The longest clips are all as they were recorded. A limit from them alone would flag any long clip in noise that the
    model has learned to cope with.
    """
    shorter, longer = np.array_split(seconds.argsort(kind="stable"), 2)
    count = min(len(shorter) // _CLIPS_PER_BAND, _MOST_SHORT_BANDS)
    if not count:
        return {0.0: np.arange(len(seconds))}
    return {float(np.median(seconds[rows])): rows for rows in [*np.array_split(shorter, count), longer]}
