"""What passes between the driver and a worker, and how a fit is followed. Light: Tune's trial actors import it."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import ray

if TYPE_CHECKING:
    import numpy as np

    from speaker_platform.record.folder import FitFiles
    from speaker_trainers.inference.description import ModelDescription
    from speaker_trainers.tasks.constraints import Latency
    from speaker_trainers.training.job import Job

_ANSWER_SECONDS = 5.0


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
class Timing:
    """A request for a network's latency, with that of its features."""

    description: "ModelDescription"
    widths: list[int]
    # The parts that the search has timed already.
    known: dict[str, float]

    def measure(self) -> "Latency":
        """In a worker."""
        from speaker_trainers.inference.timing import time_model

        return time_model(self.description, self.widths, self.known)


@dataclass(frozen=True)
class Assignment:
    """One fit, as a worker is given it."""

    job: "Job"
    # A reference to a FitRows in Ray's object store.
    fold: Any
    features: FeaturesKey
    files: "FitFiles"
    initial_weights: Path | None = None
    # If set, these outputs are stored in place of the weights.
    scoring: Scoring | None = None
    # If set, this is measured before anything is trained.
    timing: Timing | None = None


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
    # If its assignment asked for it.
    latency: "Latency | None" = None


class Follower:
    """Asks a worker for one fit's new epochs. A worker that dies or makes no step in time shows as a `lost` fit."""

    def __init__(self, worker: Any, key: int, hang_seconds: float) -> None:
        self._worker, self._key, self._hang_seconds = worker, key, hang_seconds
        self._seen = 0
        self._pulse, self._pulse_time = -1, time.monotonic()
        self._question: Any = None

    def next(self) -> Progress:
        """Returns within seconds, with or without news."""
        self._question = self._question or self._worker.poll.remote(self._key, self._seen)
        try:
            progress = ray.get(self._question, timeout=_ANSWER_SECONDS)
            self._question = None
        except ray.exceptions.GetTimeoutError:
            progress = Progress(pulse=self._pulse)
        except ray.exceptions.OutOfMemoryError:
            return Progress(end="lost", reason="the machine ran out of memory")
        except ray.exceptions.RayError:
            return Progress(end="lost", reason="its worker process died, as happens when memory runs out")
        self._seen += len(progress.curve)
        if progress.pulse != self._pulse or progress.end:
            self._pulse, self._pulse_time = progress.pulse, time.monotonic()
        elif time.monotonic() - self._pulse_time > self._hang_seconds:
            return Progress(end="lost", reason=f"it hung: no step for {self._hang_seconds:g} s")
        return progress
