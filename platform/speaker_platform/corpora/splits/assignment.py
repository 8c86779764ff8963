"""Choosing the kind of split, and saying what its scores mean."""

from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.age_groups import DEFAULT_AGE_GROUP
from speaker_platform.corpora.corpus import Corpus, leave_out, reason_where
from speaker_platform.corpora.splits.by_speaker import on_both_sides, split_by_speaker
from speaker_platform.corpora.splits.joining import hold_out_equal_ids
from speaker_platform.corpora.splits.seen_speakers import split_by_clip, split_within_speakers
from speaker_platform.corpora.tasks import STANDARD_TASKS
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError


def assign_splits(corpus: Corpus) -> Corpus:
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
