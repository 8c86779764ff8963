"""The same audio on two sides of a split: a leak, and a sign that two speaker IDs are one person."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from speaker_platform.corpora.corpus import SPLITS, Corpus, leave_out, reason_where
from speaker_platform.corpora.text import counted, some

_SIDES = {split: side for side, split in enumerate(SPLITS)}


def separate_same_audio(corpus: Corpus, sounds: pd.Series) -> Corpus:
    """`sounds` holds a hash of each clip's samples."""
    if not _has_later_copy(corpus.clips, sounds).any():
        return corpus
    if corpus.unseen_speakers:
        corpus = _reunite_speakers(corpus, sounds)
    copies = _has_later_copy(corpus.clips, sounds)
    if not copies.any():
        return corpus
    clips, left_out = leave_out(corpus.clips, reason_where(copies, "the same audio is on another side of the split"))
    note = f"The same audio is on both sides of the split: {counted(len(left_out), 'clip')} left out of training"
    note += f" and validation ({some(left_out['utterance'])})."
    if corpus.unseen_speakers:
        note += " Their speakers may be heard on both sides, so test scores are not for unseen speakers."
    left_out = pd.concat([corpus.left_out, left_out])
    return replace(corpus, clips=clips, left_out=left_out, unseen_speakers=False, notes=(*corpus.notes, note))


def _has_later_copy(clips: pd.DataFrame, sounds: pd.Series) -> pd.Series:
    sides = clips["split"].map(_SIDES)
    return sides < sides.groupby(sounds).transform("max")


def _reunite_speakers(corpus: Corpus, sounds: pd.Series) -> Corpus:
    """Speakers who share audio all go to the earliest of their splits, unless the corpus put them in test."""
    movable = ~corpus.clips["speaker"].isin(corpus.supplied_test_speakers)
    clips = corpus.clips[movable]
    speakers = pd.factorize(clips["speaker"])[0]
    first_with_sound = pd.Series(speakers, index=clips.index).groupby(sounds[movable]).transform("first")
    links = coo_array((np.ones(len(clips)), (speakers, first_with_sound)), shape=(len(clips), len(clips)))
    people = connected_components(links, directed=False)[1][speakers]
    splits = clips["split"].map(_SIDES).groupby(people).transform("min").map(dict(enumerate(SPLITS)))
    moved = sorted(clips["speaker"][splits != clips["split"]].unique())
    if not moved:
        return corpus
    note = (
        f"The same audio appears under different speakers, who may be one person: {counted(len(moved), 'speaker')} "
        f"moved ({some(moved)}) so that it lies on one side of the split."
    )
    clips = corpus.clips.assign(split=corpus.clips["split"].mask(movable, splits))
    return replace(corpus, clips=clips, notes=(*corpus.notes, note))
