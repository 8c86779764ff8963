"""The one validator: whatever a reader found becomes typed, unique clips in a fixed order."""

import pandas as pd

from speaker_platform.corpora.corpus import COLUMNS, SEGMENT_COLUMNS, leave_out, reason_where
from speaker_platform.corpora.labels import is_blank, parse_number
from speaker_platform.corpora.readers.reader import UNWANTED
from speaker_platform.corpora.tables import PROBLEM
from speaker_platform.corpora.text import fold, map_distinct

_SAME_CLIP = ["path", *SEGMENT_COLUMNS, "speaker", "split"]


def validate_clips(found: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The usable clips, whose labels are still text; those left out as faulty; and those left out otherwise."""
    columns = dict.fromkeys([*COLUMNS, PROBLEM, UNWANTED, *sorted(found.columns)])
    clips = pd.DataFrame(
        {column: found[column].fillna("") if column in found else "" for column in columns}, index=found.index
    ).reset_index(drop=True)
    clips, unwanted = leave_out(clips.drop(columns=UNWANTED), clips[UNWANTED])
    reasons, clips = clips[PROBLEM], clips.drop(columns=PROBLEM)
    clips["speaker"] = _one_spelling(clips["speaker"])

    bad_segment = pd.Series(False, index=clips.index)
    for column in SEGMENT_COLUMNS:
        given = ~map_distinct(clips[column], is_blank, bool)
        clips[column] = map_distinct(clips[column], parse_number, float)
        bad_segment |= given & ~(clips[column] >= 0)
    bad_segment |= (clips["end"] <= clips["start"].fillna(0)) | (clips["channel"] % 1 > 0)
    for fault, reason in [
        (clips["path"] == "", "no audio path"),
        (clips["path"].str.contains("\0", regex=False), "impossible audio path"),
        (clips["speaker"] == "", "no speaker"),
        (bad_segment, "impossible start, end or channel"),
    ]:
        reasons = reasons.mask(fault & (reasons == ""), reason)
    clips, faulty = leave_out(clips, reasons)
    clips, repeated = leave_out(clips, _repeats(clips))
    return _in_order(clips), faulty, pd.concat([unwanted, repeated])


def _one_spelling(speakers: pd.Series) -> pd.Series:
    """`Anna` and `anna` on two sides of a split would be a leak."""
    spellings = {fold(speaker): speaker for speaker in sorted(speakers.unique())}
    return map_distinct(speakers, lambda speaker: spellings[fold(speaker)])


def _repeats(clips: pd.DataFrame) -> pd.Series:
    suspects = clips[clips["path"].duplicated(keep=False)].sort_values("utterance")
    copies = suspects.duplicated([column for column in suspects if column != "utterance"])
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
