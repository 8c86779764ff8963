"""Random orders that depend on a seed and on names alone: never on file order, paths or library versions."""

import numpy as np
import pandas as pd
import xxhash


def lots(names: pd.Series | pd.Index, seed: int) -> np.ndarray:
    """A random number for each name; sorting by it shuffles."""
    draws = (xxhash.xxh3_64_intdigest(name.lower().encode(), seed) for name in names.tolist())
    return np.fromiter(draws, dtype=np.uint64, count=len(names))


def turns(clips: pd.DataFrame, groups: list[str], seed: int) -> pd.Series:
    """Each clip's place, from 0, in a shuffle of its group."""
    shuffled = clips[groups].iloc[np.argsort(lots(clips["utterance"], seed), kind="stable")]
    return shuffled.groupby(groups, sort=False).cumcount().reindex(clips.index)
