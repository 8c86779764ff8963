"""Chooses and applies the kind of split, with a note on what its scores mean.

The default is by speaker. The other two, by clip and within speakers, test on speakers who are heard in training.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from speaker_platform.corpora.age_groups import DEFAULT_AGE_GROUP
from speaker_platform.corpora.corpus import Corpus, leave_out, reason_where
from speaker_platform.corpora.selection import hash_order, turns
from speaker_platform.corpora.splits.by_speaker import (
    TEST_SHARE,
    VALIDATION_SHARE,
    on_both_sides,
    split_by_speaker,
    stratum_codes,
)
from speaker_platform.corpora.splits.joining import hold_out_equal_ids
from speaker_platform.corpora.tasks import STANDARD_TASKS
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError

_IDENTIFICATION_VALIDATION_SHARE = 0.1


def assign_splits(corpus: Corpus) -> Corpus:
    """Gives every clip a split: within speakers for identification, else by speaker unless the user asks by clip."""
    if corpus.tasks == ("speaker",):
        return _for_identification(corpus)
    if corpus.request.split == "clip":
        splits = split_by_clip(corpus.clips, _strata(corpus), corpus.request.split_seed)
        return _with_seen_speakers(corpus, splits, "The split is by clip (--split clip)")
    return _by_speaker(corpus)


def _strata(corpus: Corpus) -> pd.DataFrame:
    """All standard labels, whatever the tasks, so that searches for different tasks share one split."""
    own_targets = sorted(task for task in corpus.tasks if task not in STANDARD_TASKS)
    return corpus.clips[[*own_targets, "gender", DEFAULT_AGE_GROUP, "age", "accent", "height_cm"]]


def _with_seen_speakers(corpus: Corpus, splits: pd.Series, cause: str) -> Corpus:
    note = f"{cause}: test scores are for speakers heard in training, not for unseen speakers."
    return replace(corpus, clips=corpus.clips.assign(split=splits), unseen_speakers=False, notes=(*corpus.notes, note))


def _for_identification(corpus: Corpus) -> Corpus:
    if corpus.request.split != "auto":
        raise PlatformError(
            f"The task speaker has its own split, within speakers; drop --split {corpus.request.split}."
        )
    splits = split_within_speakers(corpus.clips, corpus.request.split_seed)
    clips, too_few = leave_out(corpus.clips, reason_where(splits == "", "its speaker has under three clips or videos"))
    corpus = replace(corpus, name=f"{corpus.name}-speaker", clips=clips, left_out=pd.concat([corpus.left_out, too_few]))
    return _with_seen_speakers(corpus, splits[clips.index], "Speaker identification splits each speaker's clips")


def _by_speaker(corpus: Corpus) -> Corpus:
    request, strata = corpus.request, _strata(corpus)
    clips = corpus.clips[["speaker", "source", "split"]]
    if request.split == "speaker":
        clips = clips.assign(split="")
    parts, notes = [], list(corpus.notes)
    if len(request.sources) == 1:
        sources = [clips]
    else:
        # Each source is split as it would be alone, so no model trains on another model's test speakers.
        sources = [
            part.assign(speaker=part["speaker"].str.removeprefix(f"{source}/"))
            for source, part in clips.groupby("source")
        ]
    for part in sources:
        splits, remarks = split_by_speaker(part, strata.loc[part.index], request.split_seed)
        parts.append(splits)
        notes += remarks
    splits = pd.concat(parts).reindex(clips.index)
    supplied = frozenset(clips["speaker"][(clips["split"] == "test") & (splits == "test")].unique())
    corpus = replace(
        corpus, clips=corpus.clips.assign(split=splits), notes=tuple(notes), supplied_test_speakers=supplied
    )
    if len(request.sources) > 1:
        corpus = hold_out_equal_ids(corpus)
    if shared := on_both_sides(corpus.clips["speaker"], corpus.clips["split"], "test"):
        cause = (
            f"The supplied split has {counted(len(shared), 'speaker')} on both sides ({some(shared)}), "
            "which --split speaker would put right"
        )
        return _with_seen_speakers(corpus, corpus.clips["split"], cause)
    return corpus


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
    keys = stratum_codes(labels).assign(_order=hash_order(clips["utterance"], seed))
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
