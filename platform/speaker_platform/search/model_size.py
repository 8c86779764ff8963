"""What a model's weights take on disk, and whether that is within the search's cap."""

from collections.abc import Iterable
from functools import cache

from speaker_platform.record.state import TrialRecord
from speaker_trainers.config import Extraction, TrialConfig
from speaker_trainers.features.extraction import stored_bytes

# Asked for each trial, and opening an encoder's files takes milliseconds.
_stored_bytes = cache(stored_bytes)


def encoder_bytes(extractions: Iterable[Extraction]) -> int:
    """Networks that read the same features share one copy of their encoder."""
    return sum(_stored_bytes(each) for each in set(extractions))


def is_within(cap: int | None, members: Iterable[TrialRecord]) -> bool:
    """`members` has a trial once for each network trained from it."""
    if cap is None:
        return True
    trials = list(members)
    configs = (TrialConfig.model_validate(trial.start.config) for trial in trials)
    encoders = encoder_bytes(each for config in configs for each in config.extractions())
    return encoders + sum(trial.end.weights_bytes for trial in trials if trial.end) <= cap
