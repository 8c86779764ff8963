"""Recordings that hold several speakers, such as calls.

A table may name each speaker's channel in words. One that gives the same audio to several speakers is refused, since
its channels or its start and end times have gone unread.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import COLUMNS, PLACE, PROBLEM, SEGMENT_COLUMNS
from speaker_platform.corpora.labels import is_blank, parse_number
from speaker_platform.corpora.segments import parse_times
from speaker_platform.corpora.speakers import one_spelling
from speaker_platform.corpora.tables.reading import list_columns
from speaker_platform.corpora.text import excerpt, fold, map_distinct, some
from speaker_platform.errors import PlatformError
from speaker_trainers.audio.decoding import channel_count
from speaker_trainers.audio.faults import UnusableAudio

SIDES = {**dict.fromkeys(["a", "l", "left"], "0"), **dict.fromkeys(["b", "r", "right"], "1")}

_CHANNEL_NAME = re.compile(r"chan|(^|_)(ch|side|track|leg)(_|$)")
_TIME_NAME = re.compile(r"time|seg|span|turn|interval|range|bound|start|offset")
_RANGE = r"\W*[0-9][0-9.:]*\s*(?:[-,;\u2013>]+|to|\s)\s*[0-9][0-9.:]*\W*"
_ROWS_EXAMINED = 1000


def with_channel_numbers(clips: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The clips with a track's number in `channel` and any other word in `channel_name`, and notes."""
    values = [value for value in clips["channel"].unique() if not is_blank(value)]
    if not values or any(parse_number(value) is not None for value in values):
        return clips, []
    sides = map_distinct(clips["channel"], lambda value: SIDES.get(fold(value), ""))
    # A and B may be two microphones, but not where one file has both.
    if all(fold(value) in SIDES for value in values) and (sides.groupby(clips["path"]).nunique() > 1).any():
        return clips.assign(channel=sides), []
    named = clips.drop(columns="channel").assign(channel_name=clips["channel"])
    # Among C and D, A and B are no sides. Left and right are, whatever else the column holds.
    if not all(fold(value) in SIDES for value in values):
        sides = sides.where(map_distinct(clips["channel"], lambda value: fold(value) in ("left", "right"), bool), "")
    sides = sides.where(map_distinct(clips["path"].where(sides != "", ""), _is_stereo, bool), "")
    if (sides == "").all():
        return named, []
    return named.assign(channel=sides), [f"{path}: of each stereo file, the side that `channel` names is used."]


def _is_stereo(file: str) -> bool:
    try:
        return Path(file).is_file() and channel_count(Path(file)) == 2
    except (UnusableAudio, OSError):
        return False  # Reported when the audio is checked.


def refuse_shared_audio(clips: pd.DataFrame, tables: Sequence[Path]) -> None:
    """`start`, `end` and `channel` are numbers by now. A few shared clips are a slip, and are dealt with later."""
    if "speaker" not in clips or clips["path"].is_unique:
        return
    clips = clips[(clips["path"] != "") & (clips["speaker"] != "") & (clips[PROBLEM] == "")]
    sounds = clips.fillna({"start": 0}).groupby(["path", *SEGMENT_COLUMNS], dropna=False).ngroup()
    is_shared = one_spelling(clips["speaker"]).groupby(sounds).nunique() > 1
    if not is_shared.mean() > 0.5:
        return
    sounds = sounds[sounds.isin(is_shared.index[is_shared][:_ROWS_EXAMINED])]
    shared, first = clips.loc[sounds.index], clips.loc[sounds.index[sounds == sounds.iloc[0]]]
    raise PlatformError(
        f"{first[PLACE].iloc[0]}: the same audio of {excerpt(Path(first['path'].iloc[0]).name)} is listed for several "
        f"speakers ({some(first['speaker'].unique())}), as most of the table's is, so each would be heard under the "
        f"others' labels. {_remedy(shared, sounds, tables)}"
    )


def _remedy(shared: pd.DataFrame, sounds: pd.Series, tables: Sequence[Path]) -> str:
    """Names the column that most likely tells the speakers of one recording apart."""
    others = [name for name in shared.columns.difference([*COLUMNS, "id"]) if not name.startswith("_")]
    varying = {name: shared[name] for name in others if shared[name].groupby(sounds).nunique().max() > 1}
    for name, values in varying.items():
        if _CHANNEL_NAME.search(name) or all(fold(value) in SIDES for value in values.unique()):
            return (
                f"If the column {name} ({excerpt(values.iloc[0])}) gives each speaker's channel, as A and B or "
                f"counted from 0, name it channel or pass --column channel={name}."
            )
    lists = [name for name in list_columns(tables[0]) if name not in shared]
    ranges = [name for name, values in varying.items() if values.str.fullmatch(_RANGE).all()]
    times = {name: parse_times(values) for name, values in varying.items()}
    totals = {name: seconds.sum() for name, seconds in times.items() if (seconds >= 0).all()}
    spans = [*filter(_TIME_NAME.search, lists), *ranges]
    if totals and not spans:
        name = min(totals, key=totals.__getitem__)
        return (
            f"Of the others, the column {name} ({excerpt(shared[name].iloc[0])}) seems to say where a clip starts. "
            f"Name the bounds start and end (seconds), in the table or as in --column start={name}."
        )
    remedy = "Give each stretch of one speaker a row with its own start and end, or channel"
    if likely := [*spans, *lists]:
        return f"{remedy}: the column {likely[0]} may hold them, but lists and ranges are not read."
    return f"{remedy}. The rows differ in {some(varying)}." if varying else f"{remedy}."
