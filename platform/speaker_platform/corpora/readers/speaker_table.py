"""Labels kept per speaker, joined to the clips: a corpus's own table, or the user's (--speakers)."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import AUDIO_COLUMNS, PLACE, SEGMENT_COLUMNS, place_column
from speaker_platform.corpora.labels import is_blank, parse_splits
from speaker_platform.corpora.readers.clip_tables.columns import SPEAKER_ALIASES, choose_bounds, find_bounds
from speaker_platform.corpora.readers.reader import Reading
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.segments import UNREADABLE, parse_times
from speaker_platform.corpora.speakers import speaker_id, without_speed_mark
from speaker_platform.corpora.tables import by_key, open_table
from speaker_platform.corpora.text import counted, fold, map_distinct, some, unguard_formulas
from speaker_platform.errors import PlatformError

_OF_CLIPS_ONLY = ("path", "utterance", *SEGMENT_COLUMNS, *AUDIO_COLUMNS)


def with_speaker_labels(clips: pd.DataFrame, speakers: pd.DataFrame, path: Path) -> Reading:
    """Both tables have a column `speaker`, and `speakers`, which was read from `path`, has `PLACE`."""
    return _joined(Reading(clips), clips["speaker"], by_key(speakers, "speaker"), path)


def with_users_speakers(reading: Reading, source: str, request: CorpusRequest) -> Reading:
    """Joins the table of --speakers, whose IDs may differ from the clips' in letter case or by lost leading zeros."""
    path = request.speakers[source]
    table = open_table(path, "speaker", likely="gender", aliases=SPEAKER_ALIASES, chosen=request.column)
    _refuse_segments(table.rows, path, request)
    rows = unguard_formulas(table.rows.drop(columns=list(_OF_CLIPS_ONLY), errors="ignore"))
    rows["speaker"] = map_distinct(rows["speaker"], lambda cell: fold(speaker_id(cell)))
    if "split" in rows:
        rows["split"] = parse_splits(rows["split"], rows[PLACE], request.maps_of(source).get("split"))
    speakers = by_key(rows, "speaker")
    if list(speakers.columns) == [PLACE]:
        raise PlatformError(f"{path} has no column beside the speaker's ID, so it gives no labels (--speakers).")

    ids = map_distinct(reading.clips["speaker"].fillna(""), lambda speaker: fold(without_speed_mark(speaker)))
    restored = _by_number(pd.Index(ids.unique()), speakers.index)
    notes = [f"{path}: IDs are matched without their leading zeros ({some(restored)})."] if restored else []
    reading = replace(
        reading,
        notes=(*reading.notes, *notes),
        tables=(*reading.tables, path),
        header=reading.header | set(table.header),
    )
    return _joined(reading, map_distinct(ids, lambda each: restored.get(each, each)), speakers, path)


def _refuse_segments(rows: pd.DataFrame, path: Path, request: CorpusRequest) -> None:
    """Were they dropped, each speaker would get the whole of a recording that is only partly theirs."""
    bounds = choose_bounds(find_bounds(rows, request.not_segments), duration_is_bound=False)
    # A `start` may also be the day on which a speaker joined.
    columns = [bound.column for bound in bounds.values() if (parse_times(rows[bound.column]) > UNREADABLE).any()]
    if "channel" in rows and "channel" not in request.not_segments and (rows["channel"] != "").any():
        columns.append("channel")
    if columns:
        raise PlatformError(
            f"{path} has {', '.join(columns)}, but a table of speakers cannot say which part of a recording to use. "
            f"Move that to the table of clips or, if it means something else, pass --not-segments {','.join(columns)}."
        )


def _by_number(wanted: pd.Index, listed: pd.Index) -> dict[str, str]:
    """A spreadsheet turns 01 into 1. They match where neither side has another ID for that number."""

    def numbered(ids: pd.Index) -> pd.Series:
        digits = pd.Series(ids, dtype=str)[ids.astype(str).str.fullmatch("[0-9]+")]
        by_number = digits.set_axis(digits.str.lstrip("0"))
        return by_number[~by_number.index.duplicated(keep=False)]

    theirs = numbered(listed).to_dict()
    return {each: theirs[number] for number, each in numbered(wanted).items() if theirs.get(number, each) != each}


def _joined(reading: Reading, ids: pd.Series, speakers: pd.DataFrame, path: Path) -> Reading:
    """A clip's own value, where it has one, stands before its speaker's."""
    heard = set(ids.unique()) - {""}
    absent = sorted(heard - set(speakers.index))
    if heard and len(absent) == len(heard):
        listed = some(speakers.index) or "nobody"
        raise PlatformError(f"{path} lists none of the speakers who have audio ({some(absent)}); it lists {listed}.")
    notes = [f"{path} has no row for {counted(len(absent), 'speaker')} with audio ({some(absent)})."] if absent else []

    clips, rows = reading.clips.copy(), speakers.reindex(ids).set_axis(ids.index).fillna("")
    places, own_columns = rows.pop(PLACE), []
    for column in rows:
        own = clips[column].fillna("") if column in clips else pd.Series("", index=clips.index)
        is_own = ~map_distinct(own, is_blank, bool)
        clips[column] = own.where(is_own, rows[column])
        clips[place_column(column)] = places.mask(is_own, clips.get(place_column(column), ""))
        if (is_own & (rows[column] != "")).any():
            own_columns.append(column)
    if own_columns:
        notes.append(f"{path} gives {some(own_columns, 6)} only to clips that have none of their own.")
    return replace(reading, clips=clips, notes=(*reading.notes, *notes))
