"""Kaldi data directories: wav.scp, utt2spk, optional segments, and labels per speaker or utterance.

`--data` is one such directory, or the folder above several, whose names give the split.
"""

import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.audio_paths import absolute_paths
from speaker_platform.corpora.corpus import PLACE, PROBLEM, VALUE, place_column, with_problem
from speaker_platform.corpora.folders import find_file, find_files, require_file
from speaker_platform.corpora.labels import split_in_name
from speaker_platform.corpora.readers.kaldi_copies import ORIGINAL, join_copies
from speaker_platform.corpora.readers.kaldi_pipes import resolve_entry
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.tables import by_key, read_lines
from speaker_platform.corpora.tables.files import require_real_file
from speaker_platform.corpora.tables.table import with_places
from speaker_platform.corpora.text import column_name, some
from speaker_platform.errors import PlatformError

_LABEL_NAMES = {"yage": "age", "sex": "gender", "height": "height_cm", "uniq": ORIGINAL}
_NOT_LABELS = {"", "utt", "spk", "dur", "num_frames", "utterance", "speaker", "path", "split", "start", "end"}
_CHANNELS = {"a": "0", "b": "1"}


def read(source: Source) -> Reading:
    directories = [file.parent for file in find_lists(source.root)]
    splits = {directory: split_in_name(directory.name) if len(directories) > 1 else "" for directory in directories}
    notes = []
    if "train" in splits.values() and (others := [directory for directory, split in splits.items() if not split]):
        notes.append(f"Not read, being neither train, dev nor test: {some(other.name for other in others)}.")
        directories = [directory for directory in directories if splits[directory]]
    parts = [_with_labels(directory, source).assign(split=splits[directory]) for directory in directories]
    clips, remarks = join_copies(pd.concat(parts, ignore_index=True))
    return Reading(clips, (*notes, *remarks), name=source.root.name)


def find_lists(root: Path) -> list[Path]:
    """The wav.scp of each data directory."""
    if lists := find_files(root, r"wav\.scp"):
        return lists
    raise PlatformError(f"{root}: no wav.scp here or in the folders below, so it is not Kaldi data.")


def read_directory(directory: Path, source: Source) -> pd.DataFrame:
    """The clips of one data directory, without labels. They have a column `speaker` if it has utt2spk."""
    scp = require_file(directory, "wav.scp")
    utt2spk, segments = (find_file(directory, name, depth=0) for name in ("utt2spk", "segments"))
    entries = _read_pairs(scp)
    resolved = [resolve_entry(entry, scp, source) for entry in entries["value"]]
    clips = pd.DataFrame(resolved, index=entries.index, columns=["path", "channel", PROBLEM], dtype=str)
    clips = clips.assign(
        path=absolute_paths(clips["path"], scp),
        **{PLACE: entries[PLACE], VALUE: entries["value"].where(clips[PROBLEM] != "", "")},
    )
    if segments:
        clips = _cut(clips, segments)
    if utt2spk:
        speakers = _read_pairs(utt2spk)
        clips = clips.join(speakers["value"].rename("speaker"), how="outer")
        clips[PROBLEM] = clips[PROBLEM].fillna(f"in utt2spk but not in {(segments or scp).name}")
        clips[PLACE] = clips[PLACE].fillna(speakers[PLACE])
    return clips.rename_axis("utterance").reset_index()


def _with_labels(directory: Path, source: Source) -> pd.DataFrame:
    clips = read_directory(directory, source)
    # Where speakers are unknown, Kaldi's custom is to make each utterance its own.
    if "speaker" not in clips:
        require_lone_speakers(source, f"{directory} has no utt2spk")
        clips["speaker"] = clips["utterance"]
    elif ((clips["speaker"] == clips["utterance"]) | clips["speaker"].isna()).all():
        require_lone_speakers(source, f"{directory / 'utt2spk'} only maps each utterance to itself")
    # Sorted, so that a label per utterance wins over one per speaker.
    for file in sorted(find_files(directory, r"(spk|utt)2\w+", depth=0), key=lambda file: file.name.lower()):
        name = column_name(file.name[4:])
        if name not in _NOT_LABELS:
            name = _LABEL_NAMES.get(name, name)
            found = _look_up(clips["speaker" if file.name.lower().startswith("spk") else "utterance"], file)
            for column, values in [(name, found["value"]), (place_column(name), found[PLACE])]:
                clips[column] = values.fillna(clips[column]) if column in clips else values
    return clips


def _read_pairs(path: Path) -> pd.DataFrame:
    """`value` and `PLACE`, by key."""
    require_real_file(path)
    rows = {
        number: [*re.split(r"[\s,;]+", line.strip(), maxsplit=1), ""][:2]
        for number, line in enumerate(read_lines(path), start=1)
        if not line.startswith("#")
    }
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=["key", "value"], dtype=str)
    if not (table["value"] != "").any():
        raise PlatformError(f"{path} has no line with a key and a value. Fill it or remove it.")
    return by_key(with_places(table, path), "key")


def _look_up(keys: pd.Series, path: Path) -> pd.DataFrame:
    pairs = _read_pairs(path)
    # A spreadsheet strips the zeros from 0001, which would quietly unlabel that speaker.
    unmatched = pd.Series(keys[~keys.isin(pairs.index)].dropna().unique(), dtype=str)
    if len(unmatched) and len(lost := unmatched[unmatched.str.lstrip("0").isin(pairs.index.difference(keys))]):
        raise PlatformError(f"{path}: {some(lost)} are written without their leading zeros. Restore them.")
    return pairs.reindex(keys).set_axis(keys.index)


def _cut(recordings: pd.DataFrame, segments: Path) -> pd.DataFrame:
    lines = _read_pairs(segments)
    fields = lines["value"].str.split(n=4, expand=True).fillna("").reindex(columns=range(4), fill_value="")
    recording, start, end, channel = (fields[place].astype(str) for place in range(4))
    clips = recordings.reindex(recording).set_axis(fields.index)
    is_unknown = clips["path"].isna()
    clips = clips.fillna("")
    clips = clips.assign(
        start=start,
        end=end.mask(end.str.fullmatch(r"-1(\.0*)?"), ""),
        channel=channel.str.lower().replace(_CHANNELS).mask(channel == "", clips["channel"]),
        # The line in wav.scp where that is at fault, and otherwise the line in segments.
        **{PLACE: clips[PLACE].where(clips[PROBLEM] != "", lines[PLACE])},
    )
    clips = with_problem(clips, end == "", "its line in segments lacks a start or an end", lines["value"])
    return with_problem(clips, is_unknown, "its recording is not in wav.scp", recording)


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent"),
    how_to_get="kaldi reads your own data directories, each with wav.scp, utt2spk and labels such as spk2gender",
)
