"""Kaldi data directories: wav.scp, utt2spk, optional segments, and labels per speaker or utterance.

`--data` is one such directory, or the folder above several, whose names give the split.

A piped entry of wav.scp is shell code from whoever made the corpus, so it runs only on request. Augmented copies, at
another speed or with noise, are listed under speaker IDs of their own, and are given back to the original speaker.
"""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash

from speaker_platform.corpora.corpus import PLACE, PROBLEM, UNWANTED, VALUE, place_column, reason_where, with_problem
from speaker_platform.corpora.folders import absolute_paths, find_file, find_files, require_file
from speaker_platform.corpora.labels import split_in_name
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.speakers import without_speed_mark
from speaker_platform.corpora.tables import by_key, read_lines
from speaker_platform.corpora.tables.table import with_places
from speaker_platform.corpora.text import column_name, counted, map_distinct, some
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file, write_atomically
from speaker_trainers.audio.decoding import is_decodable

# The utterance that a clip was made from, as utt2uniq gives it.
ORIGINAL = "copy_of"
_LABEL_NAMES = {"yage": "age", "sex": "gender", "height": "height_cm", "uniq": ORIGINAL}
_NOT_LABELS = {"", "utt", "spk", "dur", "num_frames", "utterance", "speaker", "path", "split", "start", "end"}
_CHANNELS = {"a": "0", "b": "1"}

NEEDS_RUN_PIPES = "a piped command in wav.scp, which runs only with --run-pipes"
_COMMAND_NOT_FOUND = 127
_FILE = r"(?P<file>[\w./+@][\w./+@-]*)"
# Commands that only change a file's format. The file is read directly instead, if it can be.
_CONVERSIONS = [
    re.compile(rf"(\S*/)?{command}\s*\|")
    for command in [
        rf"sph2pipe(\s+(-f\s+(wav|rif)|-p|-c\s+(?P<channel>[12])))*\s+{_FILE}",
        rf"sox\s+(-t\s+\w+\s+)?{_FILE}(\s+(-[trbe]\s+[\w-]+|-c\s+1))*\s+-",
        rf"flac(\s+-[cds]+|\s+--(decode|stdout|silent))+\s+{_FILE}",
        rf"ffmpeg(\s+-(v|loglevel)\s+\w+)?\s+-i\s+{_FILE}(\s+-(f|ar|acodec)\s+\w+|\s+-ac\s+1)*\s+(-|pipe:1)",
        rf"cat\s+{_FILE}",
    ]
]


def read(source: Source) -> Reading:
    directories = [file.parent for file in find_lists(source.root)]
    splits = {directory: split_in_name(directory.name) if len(directories) > 1 else "" for directory in directories}
    notes = []
    if "train" in splits.values() and (others := [directory for directory, split in splits.items() if not split]):
        notes.append(f"Not read, being neither train, dev nor test: {some(other.name for other in others)}.")
        directories = [directory for directory in directories if splits[directory]]
    parts = [_with_labels(directory, source).assign(split=splits[directory]) for directory in directories]
    clips, remarks = _join_copies(pd.concat(parts, ignore_index=True))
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


def resolve_entry(entry: str, scp: Path, source: Source) -> tuple[str, str, str]:
    """The audio's path, its channel, and why it cannot be used."""
    if re.search(r"\.ark:\d+$", entry):
        return entry, "", "audio inside a Kaldi archive (.ark) is not read; extract it with wav-copy"
    if not entry.endswith("|"):
        return entry.strip('"'), "", ""
    for conversion in _CONVERSIONS:
        if match := conversion.fullmatch(entry):
            if source.request.run_pipes and (file := _needing_conversion(match["file"], scp)):
                # The command runs in the working directory, which need not be where a relative path starts.
                command = entry[: match.start("file")] + shlex.quote(file) + entry[match.end("file") :]
                return _run(command.removesuffix("|"), scp, source)
            channel = match.groupdict().get("channel")
            return match["file"], str(int(channel) - 1) if channel else "", ""
    if not source.request.run_pipes:
        return str(scp), "", NEEDS_RUN_PIPES
    return _run(entry.removesuffix("|"), scp, source)


def _needing_conversion(listed: str, scp: Path) -> str | None:
    """The file's absolute path, if it is there and in a format that is not read, such as LDC's compressed calls."""
    file = Path(listed).absolute()
    try:
        # Kaldi's paths start from the working directory, and looking elsewhere takes long for each entry.
        if not file.exists():
            file = Path(absolute_paths(pd.Series([listed], dtype=str), scp)[0])
        return str(file) if file.is_file() and not is_decodable(file) else None
    except OSError:
        return None  # Reported when the audio is checked.


def _run(command: str, scp: Path, source: Source) -> tuple[str, str, str]:
    """Runs every time: nothing tells which files a command reads, so no earlier output can be trusted."""
    result = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode == _COMMAND_NOT_FOUND:
        return str(scp), "", "its command in wav.scp names a program that was not found; install it, or add it to PATH"
    if result.returncode:
        return str(scp), "", f"its command in wav.scp failed with status {result.returncode}"
    output = source.home.corpora / "piped" / f"{xxhash.xxh3_128_hexdigest(result.stdout)}.wav"
    if not output.exists():
        write_atomically(output, result.stdout)
    return str(output), "", ""


def _join_copies(clips: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Every copy under its original's speaker, so that both lie on one side of the split; and notes."""
    if ORIGINAL not in clips and not clips["utterance"].str.contains(r"sp\d\.\d").any():
        return clips, []
    unmarked = map_distinct(clips["utterance"], without_speed_mark)
    originals = clips[ORIGINAL].mask(clips[ORIGINAL] == "").fillna(unmarked) if ORIGINAL in clips else unmarked
    is_copy = originals != clips["utterance"]
    if not is_copy.any():
        return clips.drop(columns=ORIGINAL, errors="ignore"), []

    speakers = clips["speaker"].fillna("")
    named = speakers != ""
    people = speakers.mask(named, _people(speakers[named], originals[named], is_copy[named]))
    # Most copies are pipes that were not run. With the original in hand, nothing is wrong with the corpus.
    is_sound = clips[PROBLEM] == ""
    spare = is_copy & ~is_sound & originals.isin(clips["utterance"][is_sound & ~is_copy].unique())
    reasons = reason_where(spare, "an altered copy of another clip; ").where(~spare, lambda text: text + clips[PROBLEM])
    renamed = sorted(speakers[people != speakers].unique())
    clips = clips.assign(speaker=people, **{ORIGINAL: originals, UNWANTED: reasons})
    if not renamed:
        return clips, []
    note = f"Altered copies count as their originals' speakers: {counted(len(renamed), 'ID')} ({some(renamed)})."
    return clips, [note]


def _people(speakers: pd.Series, originals: pd.Series, is_copy: pd.Series) -> pd.Series:
    """Speakers who share an original are one person, who is called by the ID on an original if there is any."""
    # The light runtime lists a Kaldi folder's clips, and has no SciPy.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    codes, names = pd.factorize(speakers)
    first_with_original = pd.Series(codes, index=speakers.index).groupby(originals).transform("first")
    links = coo_array((np.ones(len(codes)), (codes, first_with_original)), shape=(len(names), len(names)))
    person = connected_components(links, directed=False)[1][codes]
    ranked = pd.DataFrame({"person": person, "is_copy": is_copy, "name": map_distinct(speakers, without_speed_mark)})
    called = ranked.drop_duplicates().sort_values(["is_copy", "name"]).groupby("person")["name"].first()
    return called[person].set_axis(speakers.index)
