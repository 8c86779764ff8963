"""Keeps one speaker with several IDs on one side of the split, and gives them one ID."""

from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import LISTED_SPEAKER, SOUND, SPLITS, Corpus, leave_out, reason_where
from speaker_platform.corpora.same_speaker import UNRELATED_IDS_HINT, Listing, number_speakers
from speaker_platform.corpora.splits.by_speaker import on_both_sides
from speaker_platform.corpora.text import counted, some

_SIDES = {split: side for side, split in enumerate(SPLITS)}


def hold_out_equal_ids(corpus: Corpus) -> Corpus:
    """Of joined corpora, each split by itself: an ID on several sides keeps only its clips on the last of them.

    Nobody is moved, so each corpus keeps the test speakers that it has alone.
    """
    clips, speakers = corpus.clips, _one_id_each(corpus)
    has_several_ids = speakers.isin(speakers[speakers != clips["speaker"]].unique())
    too_early = has_several_ids & _is_also_on_a_later_side(clips, speakers)
    if not too_early.any():
        return corpus
    note = (
        f"Equal IDs in two corpora may be one person, so {counted(int(too_early.sum()), 'clip')} are left out whose "
        f"ID the other holds out ({some(clips['speaker'][too_early].unique())}). {UNRELATED_IDS_HINT}"
    )
    return _without(corpus, too_early, "another corpus holds out this ID (--unrelated-speaker-ids)", note)


def join_speakers(corpus: Corpus) -> Corpus:
    """For a corpus whose audio has been checked. From here on, `speaker` holds one ID for each speaker."""
    listed = Listing.of(corpus).ids
    # The classes of identification are the IDs as they are listed.
    speakers = listed if corpus.tasks == ("speaker",) else _one_id_each(corpus)
    corpus = replace(corpus, clips=corpus.clips.assign(**{"speaker": speakers, LISTED_SPEAKER: listed}))
    if (is_renamed := speakers != listed).any():
        pairs = (listed[is_renamed] + " is " + speakers[is_renamed]).unique()
        note = f"The same audio or ID shows that some speakers have several IDs, and they count once: {some(pairs)}."
        corpus = replace(corpus, notes=(*corpus.notes, note))
    if not corpus.split_is_pinned:
        if corpus.unseen_speakers and is_renamed.any():
            corpus = _move_together(corpus)
        corpus = _leave_out_copies(corpus)
    if corpus.unseen_speakers and (shared := on_both_sides(corpus.clips["speaker"], corpus.clips["split"], "test")):
        note = (
            f"Test shares {counted(len(shared), 'speaker')} with the other sides ({some(shared)}), so its scores are "
            "not for unseen speakers. A new search with --split speaker would put that right."
        )
        corpus = replace(corpus, unseen_speakers=False, notes=(*corpus.notes, note))
    return corpus


def _one_id_each(corpus: Corpus) -> pd.Series:
    """For each clip, the first of its speaker's IDs in alphabetical order."""
    (numbers,) = number_speakers(Listing.of(corpus), unrelated_ids=corpus.request.unrelated_speaker_ids)
    codes, ids = pd.factorize(corpus.clips["speaker"], sort=True)
    return pd.Series(ids[pd.Series(codes).groupby(numbers).transform("min")], index=corpus.clips.index)


def _is_also_on_a_later_side(clips: pd.DataFrame, groups: pd.Series) -> pd.Series:
    sides = clips["split"].map(_SIDES)
    return sides < sides.groupby(groups).transform("max")


def _move_together(corpus: Corpus) -> Corpus:
    """Each speaker goes to the earliest of their sides, except for the clips that the corpus itself puts in test."""
    clips = corpus.clips
    movable = clips[~clips[LISTED_SPEAKER].isin(corpus.supplied_test_speakers)]
    sides = movable["split"].map(_SIDES).groupby(movable["speaker"]).transform("min")
    splits = sides.map(dict(enumerate(SPLITS)))
    moved = sorted(movable[LISTED_SPEAKER][splits != movable["split"]].unique())
    if not moved:
        return corpus
    note = f"To keep each speaker on one side of the split, {counted(len(moved), 'ID')} moved ({some(moved)})."
    clips = clips.assign(split=clips["split"].mask(clips.index.isin(movable.index), splits))
    return replace(corpus, clips=clips, notes=(*corpus.notes, note))


def _leave_out_copies(corpus: Corpus) -> Corpus:
    copies = _is_also_on_a_later_side(corpus.clips, corpus.clips[SOUND])
    if not copies.any():
        return corpus
    note = (
        f"The same audio is on both sides of the split: {counted(int(copies.sum()), 'clip')} left out of training and "
        f"validation ({some(corpus.clips['utterance'][copies])})."
    )
    return _without(corpus, copies, "the same audio is on another side of the split", note)


def _without(corpus: Corpus, unwanted: pd.Series, reason: str, note: str) -> Corpus:
    clips, left_out = leave_out(corpus.clips, reason_where(unwanted, reason))
    return replace(corpus, clips=clips, left_out=pd.concat([corpus.left_out, left_out]), notes=(*corpus.notes, note))
