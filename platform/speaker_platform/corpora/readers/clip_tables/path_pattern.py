"""--path-pattern: the speaker, and any other column, from the path of each file."""

import re
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import UNWANTED, reason_where
from speaker_platform.corpora.folders import audio_files, describe_passed_over
from speaker_platform.corpora.labels import split_in_name
from speaker_platform.corpora.request import pattern_expression
from speaker_platform.corpora.tasks import label_column
from speaker_platform.corpora.text import printable, some
from speaker_platform.errors import PlatformError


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
