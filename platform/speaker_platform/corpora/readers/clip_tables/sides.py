"""A column `channel` that holds words: the sides of a call, or a label such as telephone or studio."""

from pathlib import Path

import pandas as pd

from speaker_platform.corpora.labels import is_blank, parse_number
from speaker_platform.corpora.text import fold, map_distinct
from speaker_trainers.audio.decoding import channel_count
from speaker_trainers.audio.faults import UnusableAudio

SIDES = {**dict.fromkeys(["a", "l", "left"], "0"), **dict.fromkeys(["b", "r", "right"], "1")}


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
