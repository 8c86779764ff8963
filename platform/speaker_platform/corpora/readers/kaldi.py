"""Kaldi data directories: wav.scp, utt2spk, optional segments, and labels per speaker or utterance.

`--data` is one such directory, or the folder above several, whose names give the split.
"""

import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.folders import absolute_paths, find_file, find_files, require_file
from speaker_platform.corpora.labels import split_in_name
from speaker_platform.corpora.readers.kaldi_pipes import resolve_entry
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.tables import PROBLEM, by_key, read_lines
from speaker_platform.corpora.text import column_name, some
from speaker_platform.errors import PlatformError

_LABEL_NAMES = {"yage": "age", "sex": "gender", "height": "height_cm"}
_NOT_LABELS = {"utt", "spk", "dur", "num_frames", "uniq", "utterance", "speaker", "path", "split", "start", "end"}
_CHANNELS = {"a": "0", "b": "1"}


def read(source: Source) -> Reading:
    directories = [file.parent for file in find_files(source.root, r"wav\.scp")]
    if not directories:
        raise PlatformError(f"{source.root}: no wav.scp here or in the folders below, so it is not Kaldi data.")
    splits = {directory: split_in_name(directory.name) if len(directories) > 1 else "" for directory in directories}
    notes: tuple[str, ...] = ()
    if "train" in splits.values() and (others := [directory for directory, split in splits.items() if not split]):
        notes = (f"Not read, being neither train, dev nor test: {some(other.name for other in others)}.",)
        directories = [directory for directory in directories if splits[directory]]
    parts = [_read_directory(directory, source).assign(split=splits[directory]) for directory in directories]
    return Reading(pd.concat(parts, ignore_index=True), notes, name=source.root.name)


def _read_directory(directory: Path, source: Source) -> pd.DataFrame:
    scp = require_file(directory, "wav.scp")
    utt2spk, segments = (find_file(directory, name, depth=0) for name in ("utt2spk", "segments"))
    entries = _read_pairs(scp)
    recordings = pd.DataFrame(
        [resolve_entry(entry, scp, source) for entry in entries],
        index=entries.index,
        columns=["path", "channel", PROBLEM],
        dtype=str,
    )
    recordings["path"] = absolute_paths(recordings["path"], scp)
    clips = _cut(recordings, segments) if segments else recordings
    speakers = _read_pairs(utt2spk) if utt2spk else clips.index.to_series()
    # Where speakers are unknown, Kaldi's custom is to make each utterance its own.
    if (speakers == speakers.index).all():
        lack = f"{utt2spk} only maps each utterance to itself" if utt2spk else f"{directory} has no utt2spk"
        require_lone_speakers(source, lack)
    clips = clips.join(speakers.rename("speaker"), how="outer").rename_axis("utterance").reset_index()
    clips[PROBLEM] = clips[PROBLEM].fillna(f"in utt2spk but not in {(segments or scp).name}")
    # Sorted, so that a label per utterance wins over one per speaker.
    for file in sorted(find_files(directory, r"(spk|utt)2\w+", depth=0), key=lambda file: file.name.lower()):
        name = column_name(file.name[4:])
        if name not in _NOT_LABELS:
            name = _LABEL_NAMES.get(name, name)
            values = _look_up(clips["speaker" if file.name.lower().startswith("spk") else "utterance"], file)
            clips[name] = values.fillna(clips[name]) if name in clips else values
    return clips


def _read_pairs(path: Path) -> pd.Series:
    rows = {
        number: [*re.split(r"[\s,;]+", line.strip(), maxsplit=1), ""][:2]
        for number, line in enumerate(read_lines(path), start=1)
        if not line.startswith("#")
    }
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=["key", "value"], dtype=str)
    if not (table["value"] != "").any():
        raise PlatformError(f"{path} has no line with a key and a value. Fill it or remove it.")
    return by_key(table, "key", path)["value"]


def _look_up(keys: pd.Series, path: Path) -> pd.Series:
    pairs = _read_pairs(path)
    # A spreadsheet strips the zeros from 0001, which would quietly unlabel that speaker.
    unmatched = pd.Series(keys[~keys.isin(pairs.index)].dropna().unique(), dtype=str)
    if len(lost := unmatched[unmatched.str.lstrip("0").isin(pairs.index.difference(keys))]):
        raise PlatformError(f"{path}: {some(lost)} are written without their leading zeros. Restore them.")
    return keys.map(pairs).astype(object)


def _cut(recordings: pd.DataFrame, segments: Path) -> pd.DataFrame:
    fields = _read_pairs(segments).str.split(expand=True).reindex(columns=range(4)).fillna("")
    recording, start, end, channel = (fields[place].astype(str) for place in range(4))
    clips = recordings.reindex(recording).set_axis(fields.index)
    problems = clips[PROBLEM].fillna("its recording is not in wav.scp")
    return clips.assign(
        start=start,
        end=end.mask(end.str.fullmatch(r"-1(\.0*)?"), ""),
        channel=channel.str.lower().replace(_CHANNELS).mask(channel == "", clips["channel"]),
        **{PROBLEM: problems.mask(end == "", "its line in segments lacks a start or an end")},
    )


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent"),
    how_to_get="kaldi reads your own data directories, each with wav.scp, utt2spk and labels such as spk2gender",
)
