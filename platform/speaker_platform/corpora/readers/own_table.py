"""`csv`: a table of the user's own, with a row per clip, as CSV, TSV, Parquet or a spreadsheet."""

import os
import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.folders import absolute_paths, find_files
from speaker_platform.corpora.labels import is_blank, parse_number, parse_splits, split_in_name
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.tables import SPREADSHEET_ENDINGS, MissingColumns, read_table
from speaker_platform.corpora.text import map_distinct, some, unguard_formula, without_zero_decimals
from speaker_platform.errors import PlatformError

_ENDINGS = (".csv", ".tsv", ".parquet", *SPREADSHEET_ENDINGS)
_ALIASES = {
    "path": ["file", "filename", "file_name", "filepath", "file_path", "audio_path", "audio_file", "audio", "wav"],
    "speaker": ["speaker_id", "speakerid", "spk", "spk_id", "client_id"],
    "gender": ["sex"],
    "age": ["age_years"],
    "age_group": ["agegroup"],
    "height_cm": ["heightcm", "height"],
}
# What programs write for a missing value. NA could be initials, but one speaker lost is better than many merged.
_NO_SPEAKER = r"(?i)na|n/a|#n/a|nan|null|none|unknown|[-?]+"


def read(source: Source) -> Reading:
    tables = _find_tables(source.root)
    clips = pd.concat([_read(table, source, split) for table, split in tables.items()], ignore_index=True).fillna("")
    names = _names_from_paths(clips)
    clips["utterance"] = clips["utterance"].mask(clips["utterance"] == "", names) if "utterance" in clips else names
    if "speaker" not in clips:
        clips["speaker"] = names
    # `channel` is as often a label, such as telephone or studio, as a track's number.
    if "channel" in clips and all(parse_number(value) is None for value in clips["channel"].unique()):
        channels = clips.pop("channel")
        if not all(map(is_blank, channels.unique())):
            clips["channel_name"] = channels
    return Reading(clips, name=next(iter(tables)).parent.name, tables=tuple(tables))


def _find_tables(root: Path) -> dict[Path, str]:
    """Each table, and the split that its name gives it."""
    tables = [root] if root.is_file() else find_files(root, rf"[^/]+({'|'.join(map(re.escape, _ENDINGS))})", depth=2)
    if len(tables) == 1:
        return {tables[0]: ""}
    splits = {table: split_in_name(table.stem) for table in tables}
    if tables and all(splits.values()) and len(set(splits.values())) == len(tables):
        return splits
    found = f"several tables ({some(table.name for table in tables)})" if tables else f"no table ({some(_ENDINGS, 4)})"
    raise PlatformError(f"{root} holds {found}. Point --data at the table itself.")


def _read(path: Path, source: Source, split: str) -> pd.DataFrame:
    try:
        table = read_table(path, ["path", "speaker"], aliases=_ALIASES)
    except MissingColumns:
        table = read_table(path, ["path"], aliases=_ALIASES)
        require_lone_speakers(source, f"{path} has no speaker column (it has {some(table.columns, 12)})")
    for column in table:
        if table[column].str.startswith("'").any():
            table[column] = map_distinct(table[column], unguard_formula)
    if "speaker" in table:
        table["speaker"] = map_distinct(table["speaker"], _speaker)
    # Only rows with audio are held to the words for a split: a footer has none.
    splits = parse_splits(table["split"].where(table["path"] != "", ""), path) if "split" in table else split
    return table.assign(path=absolute_paths(table["path"], path), split=splits)


def _speaker(text: str) -> str:
    return "" if re.fullmatch(_NO_SPEAKER, text) else without_zero_decimals(text)


def _names_from_paths(clips: pd.DataFrame) -> pd.Series:
    """Below the folder that all the speakers' clips share, so that names stay the same when the corpus moves."""
    paths = clips["path"]
    real = paths[(paths != "") & (clips["speaker"] != "" if "speaker" in clips else True)]
    shared = os.path.commonpath([Path(path).parent for path in (real.min(), real.max())]) if len(real) else ""
    names = paths.str.removeprefix(f"{shared}/")
    if "start" in clips:
        starts = map_distinct(clips["start"], lambda text: f"@{start:.3f}" if (start := parse_number(text)) else "")
        names += starts
    return names


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent", "height"),
    how_to_get="csv reads your own table, with the columns path and speaker and labels such as age and gender",
    reads_a_file=True,
)
