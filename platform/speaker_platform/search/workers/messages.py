"""What passes between the driver and a worker. Light, because Tune's trial actors import it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from speaker_platform.record.folder import FitFiles
    from speaker_trainers.training.job import Job


@dataclass(frozen=True)
class Assignment:
    """One fit, as a worker is given it."""

    job: "Job"
    # A reference to a Fold in Ray's object store.
    fold: Any
    files: "FitFiles"
    initial_weights: Path | None = None


@dataclass(frozen=True)
class Progress:
    """New epochs, and how the fit ended if it has.

    `cut`: stopped on request, keeping its best epoch. `oversize`: not trained, being over the cap on size. `lost`: the
    worker died or hung. `fatal`: storage failed, which is no fault of the trial's.
    """

    first: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    end: Literal["complete", "cut", "oversize", "failed", "lost", "fatal"] | None = None
    reason: str = ""
    # Whether it was lost to a failed capture, which is the fault of CUDA graphs and of no trial.
    blames_graphs: bool = False
    # Rises as long as the device makes progress.
    pulse: int = 0
    # Of the weights stored at the end, if any were.
    stored_bytes: int = 0
    # Since the worker took it up.
    seconds: float = 0.0
