"""The two splits whose test speakers are heard in training."""

import numpy as np
import pandas as pd

from speaker_platform.corpora.shuffling import lots, turns
from speaker_platform.corpora.splits.strata import TEST_SHARE, VALIDATION_SHARE, stratum_codes

_IDENTIFICATION_VALIDATION_SHARE = 0.1


def split_within_speakers(clips: pd.DataFrame, seed: int) -> pd.Series:
    """70/10/20 of each speaker's clips, or videos where there are any. Empty for a speaker with under three."""
    supplied = clips["split"]
    sides = supplied.groupby(clips["speaker"]).nunique()
    if (supplied != "").all() and (sides == 3).all():
        return supplied
    # Clips of one video share a room and a microphone, which would give the speaker away.
    units = pd.DataFrame({"speaker": clips["speaker"], "utterance": _value_or(clips, "video", _originals(clips))})
    distinct = units.drop_duplicates()
    turn = turns(distinct, ["speaker"], seed)
    size = distinct.groupby("speaker")["speaker"].transform("size")
    test = (TEST_SHARE * size).round().clip(lower=1)
    validation = (_IDENTIFICATION_VALIDATION_SHARE * size).round().clip(lower=1)
    splits = np.select([size < 3, turn < test, turn < test + validation], ["", "test", "validation"], "train")
    return units.merge(distinct.assign(split=splits), how="left")["split"].set_axis(clips.index)


def split_by_clip(clips: pd.DataFrame, labels: pd.DataFrame, seed: int) -> pd.Series:
    """80/20 by clip: every fifth of the clips, sorted by their labels, is test. Validation comes from the 80."""
    keys = stratum_codes(labels).assign(_lot=lots(clips["utterance"], seed))
    rest = keys.sort_values(list(keys.columns)).index
    splits = pd.Series("train", index=clips.index)
    for split, share in [("test", TEST_SHARE), ("validation", VALIDATION_SHARE)]:
        chosen = np.diff(np.floor(np.arange(len(rest) + 1) * share + 0.5)) > 0
        splits.loc[rest[chosen]] = split
        rest = rest[~chosen]
    return splits.groupby(_originals(clips)).transform("first")


def _originals(clips: pd.DataFrame) -> pd.Series:
    """Each clip's name or, for an altered copy, its original's, so that the two stay on one side."""
    return _value_or(clips, "copy_of", clips["utterance"])


def _value_or(clips: pd.DataFrame, column: str, default: pd.Series) -> pd.Series:
    if column not in clips:
        return default
    return clips[column].mask(clips[column].fillna("") == "", default)
