"""Measures encoders, trials and ensembles, for the search's constraints."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from speaker_platform.record.state import TrialRecord
from speaker_trainers.config import Extraction
from speaker_trainers.features.extraction import stored_bytes
from speaker_trainers.tasks.constraints import Latency, Measurements

# Asked for each trial, and opening an encoder's files takes milliseconds.
_stored_bytes = cache(stored_bytes)


def measure_encoders(extractions: Iterable[Extraction]) -> Measurements:
    """Networks that read the same features share one copy of their encoder."""
    return Measurements(encoder_bytes=sum(_stored_bytes(each) for each in set(extractions)))


def measure_model(members: Sequence[TrialRecord]) -> Measurements:
    """`members` has a trial once for each network trained from it."""
    encoders = measure_encoders(each for trial in members for each in trial.config.extractions())
    return replace(
        encoders,
        network_bytes=sum(trial.end.weights_bytes for trial in members if trial.end),
        timing=Latency.together([trial.latency for trial in members if trial.latency]),
    )
