"""The one validator: whatever a reader found becomes typed, unique clips in a fixed order."""

import pandas as pd

from speaker_platform.corpora.corpus import (
    COLUMNS,
    PLACE,
    PROBLEM,
    SEGMENT_COLUMNS,
    UNWANTED,
    VALUE,
    are_embeddings,
    is_embedding,
    leave_out,
    reason_where,
    with_problem,
)
from speaker_platform.corpora.segments import parse_segments
from speaker_platform.corpora.speakers import one_spelling

_SAME_CLIP = ["path", *SEGMENT_COLUMNS, "speaker", "split"]


def validate_clips(found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The usable clips, whose labels are still text; those left out as faulty; and those left out otherwise."""
    has_numbers = "start" in found and found["start"].dtype == float
    text_columns = found.columns.difference(SEGMENT_COLUMNS) if has_numbers else found.columns
    found = found.fillna(dict.fromkeys(text_columns, "")).reset_index(drop=True)
    if not has_numbers:
        found = parse_segments(found)
    columns = dict.fromkeys([*COLUMNS, UNWANTED, PLACE, *sorted(found.columns)])
    clips = pd.DataFrame({column: found.get(column, "") for column in columns}, index=found.index)
    clips, unwanted = leave_out(clips.drop(columns=UNWANTED), clips[UNWANTED])
    clips = clips.assign(speaker=one_spelling(clips["speaker"]))

    if are_embeddings(clips["path"]):
        clips = with_problem(clips, clips["path"] == "", "no embedding")
        clips = with_problem(clips, ~is_embedding(clips["path"]), "not a .npy file like the others", clips["path"])
    else:
        clips = with_problem(clips, clips["path"] == "", "no audio path")
        clips = with_problem(clips, is_embedding(clips["path"]), "a .npy file among audio files", clips["path"])
    clips = with_problem(clips, clips["path"].str.contains("\0", regex=False), "impossible audio path", clips["path"])
    clips = with_problem(clips, clips["speaker"] == "", "no speaker")
    clips, faulty = leave_out(clips, clips[PROBLEM])
    clips = clips.drop(columns=[PROBLEM, VALUE])
    clips, repeated = leave_out(clips, _repeats(clips))
    return _in_order(clips), faulty, pd.concat([unwanted, repeated])


def _repeats(clips: pd.DataFrame) -> pd.Series:
    suspects = clips[clips["path"].duplicated(keep=False)].sort_values("utterance", kind="stable")
    copies = suspects.duplicated([name for name in suspects if name != "utterance" and not name.startswith(PLACE)])
    conflicts = suspects[~copies].duplicated(_SAME_CLIP, keep=False).reindex(suspects.index, fill_value=False)
    return reason_where(copies, "listed twice").mask(conflicts, "listed twice with different labels")


def _in_order(clips: pd.DataFrame) -> pd.DataFrame:
    """Sorted by utterance. Names that repeat, such as sa1 under every speaker, are told apart."""
    shared = clips["utterance"].duplicated(keep=False)
    if shared.any():
        twins = clips[shared].sort_values(_SAME_CLIP)
        names = twins["speaker"] + "/" + twins["utterance"]
        names = names.mask(names.duplicated(), names + "#" + (names.groupby(names).cumcount() + 1).astype(str))
        clips = clips.assign(utterance=clips["utterance"].mask(shared, names))
    return clips.sort_values("utterance", ignore_index=True)
