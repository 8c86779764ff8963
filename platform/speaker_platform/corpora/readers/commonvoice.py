"""Mozilla Common Voice: crowdsourced read speech, with an age group, gender and accent where the speaker gave one.

Reads one locale of any release, a delta archive, Spontaneous Speech, and the 2017 release, which has no speakers.
"""

import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE, UNWANTED, reason_where
from speaker_platform.corpora.folders import find_file, find_files
from speaker_platform.corpora.labels import english_accent, parse_splits, split_in_name
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.tables import read_table
from speaker_platform.corpora.text import map_distinct, some
from speaker_platform.errors import PlatformError

_ALIASES = {"speaker": ["client_id"], "path": ["audio_file", "filename"], "accent": ["accents"]}
_OPTIONAL = ("speaker", "age", "gender", "accent", "split")
_TABLES = r"(validated|train)\.tsv|ss-corpus-[\w-]+\.tsv|cv-valid-(train|dev|test)\.csv"


def read(source: Source) -> Reading:
    tables = find_files(source.root, _TABLES)
    folders = sorted({table.parent for table in tables})
    if not folders:
        raise PlatformError(f"{source.root}: no validated.tsv or train.tsv here or in the folders below.")
    if len(folders) > 1:
        raise PlatformError(f"{source.root} holds several locales or releases: {some(folders)}. Point --data at one.")
    if tables[0].suffix.lower() == ".csv":
        clips = pd.concat([_read_2017(table, source) for table in tables], ignore_index=True)
    elif tables[0].name.lower().startswith("ss-"):
        clips = _read(tables[0], folders[0] / "audios", source)
    else:
        clips = _read_release(folders[0], source)
    if "accent" in clips:
        clips["accent"] = map_distinct(clips["accent"].fillna(""), _main_accent)
    return Reading(clips)


def _read_release(folder: Path, source: Source) -> pd.DataFrame:
    held_out = [
        _read(table, folder / "clips", source).assign(split=split)
        for name, split in [("dev.tsv", "validation"), ("test.tsv", "test")]
        if (table := find_file(folder, name, depth=0))
    ]
    # train.tsv keeps one recording of each sentence, which suits speech recognition and wastes most speakers.
    table = find_file(folder, "validated.tsv", depth=0) or find_files(folder, r"train\.tsv", depth=0)[0]
    clips = _read(table, folder / "clips", source).assign(split="train")
    if held_out:
        others = pd.concat(held_out)
        clips = clips[~clips["utterance"].isin(others["utterance"])]
        heard = clips["speaker"].isin(others["speaker"].unique())
        clips[UNWANTED] = reason_where(heard, "not in dev.tsv or test.tsv, though its speaker is")
    return pd.concat([clips, *held_out], ignore_index=True)


def _read_2017(table: Path, source: Source) -> pd.DataFrame:
    doubled = table.parent / table.stem / table.stem
    clips = _read(table, doubled.parent if doubled.is_dir() else table.parent, source)
    return clips.assign(split=split_in_name(table.stem.removeprefix("cv-valid")))


def _read(table: Path, audio: Path, source: Source) -> pd.DataFrame:
    clips = read_table(table, ["path"], aliases=_ALIASES, optional=_OPTIONAL, free_text=True)
    names = clips["path"].str.replace(r"(?i)\.mp3$", "", regex=True)
    # Release 1 leaves the ending off.
    files = clips["path"].mask(~clips["path"].str.contains(".", regex=False), names + ".mp3")
    clips = clips.assign(utterance=names, path=(f"{audio}/" + files).mask(names == "", ""))
    if "speaker" not in clips:
        require_lone_speakers(source, f"{table} has no client_id column")
        clips["speaker"] = names
    return clips.assign(split=parse_splits(clips["split"], clips[PLACE])) if "split" in clips else clips


def _main_accent(text: str) -> str:
    """Of the accents that a speaker lists, the first standard one, or else the first."""
    listed = text.split("|") if "|" in text else re.split(r",(?![^()]*\))", text)
    return next(filter(None, map(english_accent, listed)), listed[0])


READER = Reader(
    read,
    default_tasks=("age_group", "gender", "accent"),
    how_to_get="Common Voice is free to download: https://commonvoice.mozilla.org/datasets",
)
