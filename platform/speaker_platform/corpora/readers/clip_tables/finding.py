"""Finding a corpus in a folder: its tables and their splits, or its audio files by a --path-pattern."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import UNWANTED, reason_where
from speaker_platform.corpora.endings import JSON_ENDINGS, TABLE_ENDINGS, ending_of, stem_of
from speaker_platform.corpora.folders import audio_files, describe_passed_over, files_by_depth
from speaker_platform.corpora.labels import split_in_name
from speaker_platform.corpora.readers.clip_tables.columns import CLIP_ALIASES
from speaker_platform.corpora.request import pattern_expression
from speaker_platform.corpora.tables.json_records import flatten, read_records
from speaker_platform.corpora.tables.table import our_names, resolved
from speaker_platform.corpora.tasks import label_column
from speaker_platform.corpora.text import printable, some
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file

_DEPTH = 2
_TABLE_NAME = re.compile(rf"({'|'.join(map(re.escape, TABLE_ENDINGS))})(\.gz)?$", re.IGNORECASE)
# What `datasets` and model repositories keep beside their data.
_NOT_CLIPS = re.compile(r"(dataset_(infos?|dict)|state|config)\.json|cache-\w+\.arrow")
# The ending of train-00000-of-00002-HASH, or all of 0000.
_SHARD = re.compile(r"-\d+-of-\d+(-\w+)?$|^\d+$")
# Names that say nothing, so that the folder's name must: train/metadata.csv, train/data-00000-of-00001.arrow.
_NAMED_BY_FOLDER = ("metadata", "manifest", "data", "supervisions", "cuts", "")


class NoSingleTable(PlatformError):
    """A folder holds no table, or several that do not fit together."""


@dataclass(frozen=True)
class Tables:
    """The tables of one corpus."""

    # Each table, and the split that its name or its folder's gives it.
    splits: dict[Path, str]
    # What to call the corpus.
    name: str
    notes: tuple[str, ...] = ()


def find_tables(root: Path, excepted: Collection[Path] = ()) -> Tables:
    """`root` is a table, or a folder with one table or with tables named for their splits."""
    if not root.is_dir():
        return Tables({root: ""}, root.parent.name)
    tables = candidates(root, excepted)
    if not tables:
        raise NoSingleTable(
            f"{root} holds no table (CSV, TSV, JSON Lines, Parquet or a spreadsheet). Point --data at one or, if "
            "the files' paths name the speakers, pass a --path-pattern such as '{speaker}/*'."
        )
    parts = {table: _part_of(table) for table in tables}
    is_sharded = any(_SHARD.search(stem_of(table)) for table in tables)
    name = root.name if is_sharded or len({table.parent for table in tables}) > 1 else tables[0].parent.name
    if len(set(parts.values())) == 1 and (is_sharded or len(tables) == 1):
        return Tables(dict.fromkeys(tables, ""), name)

    splits = {table: _split_of(part) for table, part in parts.items()}
    notes: tuple[str, ...] = ()
    if is_sharded and "train" in splits.values():
        if others := sorted({parts[table].name for table, split in splits.items() if not split}):
            notes = (f"Not read, being neither train, dev nor test: {some(others)}.",)
        splits = {table: split for table, split in splits.items() if split}
    # train.csv beside train_small.csv is a choice for the user, but lhotse's recipes write a file per subset.
    one_part_each = len({parts[table] if is_sharded else table for table in splits}) == len(set(splits.values()))
    if all(splits.values()) and (one_part_each or all("supervisions" in table.name.lower() for table in tables)):
        return Tables(splits, name, notes)
    raise NoSingleTable(
        f"{root} holds several tables ({some(table.relative_to(root) for table in tables)}). Point --data at the "
        "table of clips itself, and pass a table of speakers as --speakers."
    )


def candidates(root: Path, excepted: Collection[Path] = ()) -> list[Path]:
    """The tables nearest to `root`. JSON files serve many ends, so they count only where no other table is as near."""
    nearest_json: list[Path] = []
    for files in islice(files_by_depth(root), _DEPTH + 1):
        names = {file for file in files if _TABLE_NAME.search(file)}
        # Of a file and its gzipped copy, the first is the one that people edit.
        found = sorted(Path(file) for file in names - {f"{name}.gz" for name in names})
        found = [table for table in found if not _NOT_CLIPS.fullmatch(table.name) and resolved(table) not in excepted]
        if others := [table for table in found if ending_of(table) not in JSON_ENDINGS]:
            return others
        if manifests := _manifests(found):
            return manifests
        nearest_json = nearest_json or found
    # So that reading one says what is wrong with it.
    return nearest_json


def _manifests(json_files: list[Path]) -> list[Path]:
    """Those that list clips. lhotse's recordings are read with their supervisions."""
    for word in ("supervisions", "cuts"):
        if lhotse := [table for table in json_files if word in stem_of(table)]:
            return lhotse
    listing = [table for table in json_files if _names_audio(table)]
    # A damaged test.json must be an error, and not a corpus without its test set.
    return [table for table in json_files if table in listing or _split_of(_part_of(table))] if listing else []


def _names_audio(json_file: Path) -> bool:
    try:
        require_real_file(json_file)
        _, first = next(read_records(json_file), (0, {}))
    except PlatformError:
        return False
    return "path" in our_names(list(flatten(first)), CLIP_ALIASES, {})


def _part_of(table: Path) -> Path:
    """What the shards of one part of a data set have in common."""
    return table.parent / (_SHARD.sub("", stem_of(table)) or "data")


def _split_of(part: Path) -> str:
    return split_in_name(part.parent.name if part.name in _NAMED_BY_FOLDER else part.name)


def audio_below(folder: Path) -> tuple[pd.Series, list[str]]:
    """The paths of the audio files, and a note on any other files."""
    files, others = audio_files(folder)
    if not files:
        raise PlatformError(f"{folder} holds no audio files for --path-pattern to match.")
    if misnamed := next((file for file in files if re.search(r"[\udc80-\udcff]", file)), None):
        raise PlatformError(f"{printable(misnamed)}: the name is not UTF-8. Rename it.")
    return pd.Series(files, dtype=str), [describe_passed_over(others)] if others else []


def splits_of_folders(names: pd.Series) -> pd.Series | str:
    """From relative paths, if every top folder is named for a split: a speaker's may be called Val or Dev by chance."""
    folders = names.str.replace(r"^(\./|data/)+", "", regex=True).str.extract(r"^([^/]*)/", expand=False).fillna("")
    splits = {folder: split_in_name(folder) for folder in folders.unique()}
    return folders.map(splits) if all(splits.values()) and len(set(splits.values())) > 1 else ""


def apply_pattern(clips: pd.DataFrame, names: pd.Series, pattern: str, root: Path) -> pd.DataFrame:
    """Each {column} of the pattern fills that column. A clip whose name does not fit is left out."""
    expression = pattern_expression(pattern)
    matches = [expression.search(name) for name in names]
    unmatched = pd.Series([match is None for match in matches], index=clips.index, dtype=bool)
    if unmatched.all():
        raise PlatformError(
            f"{root}: no file fits --path-pattern {printable(pattern)}. It must match the end of paths such as "
            f"{some(names.head(2)) or 'those in the table'}."
        )
    found = {
        label_column(column): pd.Series(
            [match[column] if match else "" for match in matches], index=clips.index, dtype=str
        )
        for column in expression.groupindex
    }
    reasons = reason_where(unmatched, "its path does not fit --path-pattern")
    return clips.assign(**found, **{UNWANTED: reasons.where(unmatched, clips.get(UNWANTED, ""))})
