"""From a user's tables, or a folder and a pattern, to clips whose labels are still text."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.audio_paths import absolute_paths
from speaker_platform.corpora.corpus import PLACE, UNWANTED
from speaker_platform.corpora.genders import parse_gender
from speaker_platform.corpora.labels import is_blank, parse_number, parse_splits
from speaker_platform.corpora.readers.clip_tables.bounds import read_bounds
from speaker_platform.corpora.readers.clip_tables.columns import CLIP_ALIASES, is_nemo, is_speechbrain
from speaker_platform.corpora.readers.clip_tables.embedded_audio import unpack_audio
from speaker_platform.corpora.readers.clip_tables.finding import Tables, candidates, find_tables
from speaker_platform.corpora.readers.clip_tables.lhotse import lhotse_files, read_lhotse
from speaker_platform.corpora.readers.clip_tables.path_pattern import apply_pattern, audio_below, splits_of_folders
from speaker_platform.corpora.readers.reader import Reading, Source
from speaker_platform.corpora.segments import parse_segments
from speaker_platform.corpora.speakers import speaker_id
from speaker_platform.corpora.tables import Table, open_table
from speaker_platform.corpora.tables.files import resolved, stem_of
from speaker_platform.corpora.text import fold, map_distinct, unguard_formulas

# What to call a clip whose audio lies inside its table, since its `path` says nothing.
INNER_NAME = "_inner_name"
_SIDES = {**dict.fromkeys(["a", "l", "left"], "0"), **dict.fromkeys(["b", "r", "right"], "1")}


@dataclass(frozen=True)
class ClipTable:
    """One table of clips, as it is written."""

    table: Table
    # The table's own file, and any other that had to be read with it.
    files: tuple[Path, ...]
    # Whether the format itself says where clips start and end, so that no other column can.
    states_bounds: bool = False


def tables_of(source: Source) -> Tables:
    """With --path-pattern, a folder needs no table, and only a Hugging Face data set's own are looked for."""
    root, request = source.root, source.request
    speaker_tables = [resolved(path) for path in request.speakers.values()]
    if request.path_pattern and root.is_dir():
        found = candidates(root, speaker_tables)
        if not found or not all(stem_of(table) == "metadata" or "-of-" in table.name for table in found):
            return Tables({}, root.name)
    return find_tables(root, speaker_tables)


def open_clip_table(path: Path, source: Source) -> ClipTable:
    if files := lhotse_files(path):
        return ClipTable(read_lhotse(files, source), files, states_bounds=True)
    table = open_table(path, "path", likely="speaker", aliases=CLIP_ALIASES, chosen=source.request.column)
    return ClipTable(replace(table, rows=unguard_formulas(table.rows)), (path,))


def read_clips(source: Source) -> Reading:
    """The clips have a column `speaker` only if one was found, and `start`, `end` and `channel` as numbers."""
    tables = tables_of(source)
    if not tables.splits:
        return replace(_from_folder(source), name=tables.name)
    parts, notes, files, header = [], list(tables.notes), list[Path](), set[str]()
    for path, split in tables.splits.items():
        opened = open_clip_table(path, source)
        clips, remarks = _from_table(opened, split, source)
        parts.append(clips)
        notes += remarks
        files += opened.files
        header.update(opened.table.header)
    clips = pd.concat(parts, ignore_index=True)
    text_columns = clips.columns.difference(["start", "end", "channel"])
    clips = clips.fillna(dict.fromkeys(text_columns, ""))
    if is_nemo(tuple(header)) and _labels_are_speakers(clips, source):
        clips = clips.rename(columns={"label": "speaker"})
        notes.append(f"{source.root}: `label` is read as the speaker, as in NeMo's speaker manifests.")
    if "speaker" in clips:
        clips["speaker"] = map_distinct(clips["speaker"], speaker_id)
    return Reading(clips, tuple(notes), tables.name, tuple(files), frozenset(header))


def _from_folder(source: Source) -> Reading:
    paths, notes = audio_below(source.root)
    names = paths.str.removeprefix(f"{source.root}/")
    clips = pd.DataFrame({"path": paths, PLACE: paths})
    clips = apply_pattern(clips, names, source.request.path_pattern or "", source.root)
    if "split" in clips:
        clips["split"] = parse_splits(clips["split"], paths, source.request.maps_of("csv").get("split"))
    else:
        clips["split"] = splits_of_folders(names[clips[UNWANTED] == ""])
    return Reading(parse_segments(clips.fillna("")), tuple(notes))


def _from_table(opened: ClipTable, split: str, source: Source) -> tuple[pd.DataFrame, list[str]]:
    table, path, request = opened.table, opened.files[0], source.request
    listed = table.rows["path"].str.replace("\\", "/", regex=False)
    clips = table.rows.assign(path=absolute_paths(listed, path))
    if table.embedded_audio:
        unpacked = unpack_audio(path, table.embedded_audio, source.home).reindex(clips.index)
        clips[INNER_NAME] = listed.where(unpacked.notna(), "")
        clips["path"] = unpacked.fillna(clips["path"])
    if request.path_pattern:
        clips = apply_pattern(clips, listed, request.path_pattern, path)
    if is_speechbrain(table.header) and "id" in clips and "utterance" not in clips:
        clips = clips.rename(columns={"id": "utterance"})

    if "split" in clips:
        # Only rows with audio are held to the words for a split: a footer has none.
        given = clips["split"].where(clips["path"] != "", "")
        clips["split"] = parse_splits(given, clips[PLACE], request.maps_of("csv").get("split"))
    else:
        clips["split"] = split or (splits_of_folders(listed) if stem_of(path) == "metadata" else "")
    if "channel" in clips:
        clips = _with_channel_numbers(clips)
    if opened.states_bounds:
        return parse_segments(clips), []
    return read_bounds(clips, path, table.header, request.not_segments)


def _with_channel_numbers(clips: pd.DataFrame) -> pd.DataFrame:
    """`channel` is as often a label, such as telephone or studio, as a track's number."""
    values = [value for value in clips["channel"].unique() if not is_blank(value)]
    if not values or any(parse_number(value) is not None for value in values):
        return clips
    # A and B may be two microphones, but not where one file has both.
    if all(fold(value) in _SIDES for value in values):
        sides = map_distinct(clips["channel"], lambda value: _SIDES.get(fold(value), ""))
        if (sides.groupby(clips["path"]).nunique() > 1).any():
            return clips.assign(channel=sides)
    return clips.drop(columns="channel").assign(channel_name=clips["channel"])


def _labels_are_speakers(clips: pd.DataFrame, source: Source) -> bool:
    """NeMo's `label` is the speaker in speaker manifests, and a class such as a language or a word in others."""
    if "speaker" in clips or "label" not in clips or source.request.each_row_is_a_speaker:
        return False
    labels = clips["label"].unique()
    if len(labels) < 2 or all(parse_gender(label) for label in labels):
        return False
    # A class spans people, so its clips differ in gender or age. A few speakers' may, by mistake.
    for column in clips.columns.intersection(["gender", "age", "height_cm"]):
        given = clips[clips[column] != ""]
        if (given.groupby("label")[column].nunique() > 1).mean() > 0.2:
            return False
    return True
