"""`csv`: the user's own list of clips, as a table, another tool's manifest, or a folder and a --path-pattern."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.readers.clip_tables.reading import INNER_NAME, read_clips
from speaker_platform.corpora.readers.reader import Reader, Reading, Source, require_lone_speakers
from speaker_platform.corpora.text import map_distinct, some


def read(source: Source) -> Reading:
    reading = read_clips(source)
    clips = reading.clips
    names = _names_from_paths(clips)
    clips["utterance"] = clips["utterance"].mask(clips["utterance"] == "", names) if "utterance" in clips else names
    if "speaker" not in clips:
        if reading.tables:
            lack = f"{reading.tables[0]} has no speaker column (it has {some(sorted(reading.header), 12)})"
        else:
            lack = f"{source.root}: --path-pattern has no {{speaker}}"
        require_lone_speakers(source, lack, "Say where they are (--column speaker=COLUMN, --path-pattern)")
        clips["speaker"] = names
    return replace(reading, clips=clips.drop(columns=INNER_NAME, errors="ignore"))


def _names_from_paths(clips: pd.DataFrame) -> pd.Series:
    """Below the folder that all the speakers' clips share, so that names stay the same when the corpus moves."""
    paths = clips["path"]
    inner_names = clips[INNER_NAME] if INNER_NAME in clips else pd.Series("", index=clips.index)
    is_real = (paths != "") & (inner_names == "")
    if "speaker" in clips:
        is_real &= clips["speaker"] != ""
    real = paths[is_real]
    shared = os.path.commonpath([Path(path).parent for path in (real.min(), real.max())]) if len(real) else ""
    names = paths.str.removeprefix(f"{shared}/").mask(inner_names != "", inner_names)
    return names + map_distinct(clips["start"], lambda start: f"@{start:.3f}" if start > 0 else "")


READER = Reader(
    read,
    default_tasks=("age", "gender", "accent", "height"),
    how_to_get="csv reads your own table, with the columns path and speaker and labels such as age and gender",
    reads_a_file=True,
)
