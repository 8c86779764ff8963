"""Intervals from resampling speakers. Clips of one speaker err together, so resampling clips would be too sure."""

import numpy as np
import pandas as pd
import scipy.special

FEWEST_SPEAKERS = 5
_RESAMPLES = 2000


def mean_interval(values: np.ndarray, speakers: pd.Series | np.ndarray) -> tuple[float, float] | None:
    """95% for the mean over clips. None with too few speakers to say."""
    numbers = pd.factorize(speakers, sort=True)[0]
    totals, clips = np.bincount(numbers, weights=values), np.bincount(numbers)
    if (count := len(clips)) < FEWEST_SPEAKERS:
        return None
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    means = [totals[drawn].sum() / clips[drawn].sum() for drawn in draws]
    # Plain percentiles are too narrow for few speakers; widen them as Student's t widens the normal.
    tail = scipy.special.ndtr(np.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, 0.025))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)
