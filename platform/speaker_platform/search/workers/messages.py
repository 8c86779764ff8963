"""What passes between the driver and a worker. Light, because Tune's trial actors import it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

    from speaker_platform.record.folder import FitFiles
    from speaker_trainers.inference.description import ModelDescription
    from speaker_trainers.training.job import Job


@dataclass(frozen=True)
class FeaturesKey:
    """Names the feature tables of one corpus. A worker fetches and opens them when it first needs them."""

    # In Ray's object store: a FeatureIndex for each Extraction.
    reference: Any


@dataclass(frozen=True)
class Scoring:
    """A request for a trained network's outputs for some rows."""

    description: "ModelDescription"
    rows: "np.ndarray"


@dataclass(frozen=True)
class Assignment:
    """One fit, as a worker is given it."""

    job: "Job"
    # A reference to a Fold in Ray's object store.
    fold: Any
    features: FeaturesKey
    files: "FitFiles"
    initial_weights: Path | None = None
    # If set, these outputs are stored in place of the weights.
    scoring: Scoring | None = None


@dataclass(frozen=True)
class Progress:
    """New epochs, and how the fit ended if it has.

    `cut`: stopped on request, keeping its best epoch. `infeasible`: not trained, because of a constraint. `lost`: the
    worker died or hung. `fatal`: storage failed, which is no fault of the trial's.
    """

    first: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    end: Literal["complete", "cut", "infeasible", "failed", "lost", "fatal"] | None = None
    reason: str = ""
    # Whether it was lost to a failed capture, which is the fault of CUDA graphs and of no trial.
    blames_graphs: bool = False
    # Rises as long as the device makes progress.
    pulse: int = 0
    # Of the weights stored at the end, if any were.
    stored_bytes: int = 0
    # Since the worker took it up.
    seconds: float = 0.0
