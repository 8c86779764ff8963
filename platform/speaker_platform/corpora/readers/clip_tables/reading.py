"""From a user's tables, or a folder and a pattern, to clips whose labels are still text."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE, SEGMENT_COLUMNS, UNWANTED, are_embeddings
from speaker_platform.corpora.endings import stem_of
from speaker_platform.corpora.folders import absolute_paths
from speaker_platform.corpora.labels import parse_gender, parse_splits
from speaker_platform.corpora.readers.clip_tables.bounds import read_bounds
from speaker_platform.corpora.readers.clip_tables.channels import refuse_shared_audio, with_channel_numbers
from speaker_platform.corpora.readers.clip_tables.columns import is_nemo, is_speechbrain
from speaker_platform.corpora.readers.clip_tables.embeddings import open_audio_or_embeddings
from speaker_platform.corpora.readers.clip_tables.finding import (
    Tables,
    apply_pattern,
    audio_below,
    candidates,
    find_tables,
    splits_of_folders,
)
from speaker_platform.corpora.readers.clip_tables.lhotse import lhotse_files, read_lhotse
from speaker_platform.corpora.readers.clip_tables.unpacking import unpack_audio, unpack_embeddings
from speaker_platform.corpora.readers.reader import Reading, Source
from speaker_platform.corpora.segments import parse_segments
from speaker_platform.corpora.speakers import speaker_id
from speaker_platform.corpora.tables import Table
from speaker_platform.corpora.tables.table import resolved
from speaker_platform.corpora.text import map_distinct, unguard_formulas

# What to call a clip whose audio or embedding lies inside its table, since its `path` says nothing.
INNER_NAME = "_inner_name"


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
    table = open_audio_or_embeddings(path, source)
    return ClipTable(replace(table, rows=unguard_formulas(table.rows)), (path,))


def read_clips(source: Source) -> Reading:
    """The clips have a column `speaker` only if one was found, and `start`, `end` and `channel` as numbers."""
    tables = tables_of(source)
    if not tables.splits:
        return replace(_from_folder(source), name=tables.name)
    parts, notes, files, header = [], list(tables.notes), list[Path](), set[str]()
    cut_by: dict[str, None] = {}
    for path, split in tables.splits.items():
        opened = open_clip_table(path, source)
        part = _from_table(opened, split, source)
        parts.append(part.clips)
        notes += part.notes
        cut_by |= dict.fromkeys(part.cut_by)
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
    refuse_shared_audio(clips, files)
    if cut_by:
        notes.append(f"{source.root}: the clips are cut from their files by {' and '.join(cut_by)}.")
    return Reading(clips, tuple(notes), tables.name, tuple(files), frozenset(header), tuple(cut_by))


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


def _from_table(opened: ClipTable, split: str, source: Source) -> Reading:
    table, path, request = opened.table, opened.files[0], source.request
    listed = table.rows["path"].str.replace("\\", "/", regex=False)
    clips = table.rows.assign(path=absolute_paths(listed, path))
    if table.embedded_audio:
        unpacked = unpack_audio(path, table.embedded_audio, source.home).reindex(clips.index)
        clips[INNER_NAME] = listed.where(unpacked.notna(), "")
        clips["path"] = unpacked.fillna(clips["path"])
    if table.arrays:
        clips[INNER_NAME] = listed
        clips["path"] = unpack_embeddings(path, table.arrays, source.home).reindex(clips.index, fill_value="")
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
    if are_embeddings(clips["path"]):
        # Any times and channels say where an embedding came from. There is nothing left to cut.
        return Reading(parse_segments(clips.drop(columns=list(SEGMENT_COLUMNS), errors="ignore")))
    clips, notes = with_channel_numbers(clips, path) if "channel" in clips else (clips, [])
    if opened.states_bounds:
        return Reading(parse_segments(clips), tuple(notes))
    reading = read_bounds(clips, path, table.header, request.not_segments)
    return replace(reading, notes=(*notes, *reading.notes))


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
