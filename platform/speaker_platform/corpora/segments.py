"""The part of a recording that a clip is: its times, however they are written, and its channel."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from speaker_platform.corpora.corpus import SEGMENT_COLUMNS, with_problem
from speaker_platform.corpora.labels import is_blank, parse_number
from speaker_platform.corpora.text import fold, map_distinct

# Being negative, it makes impossible whatever it is added to or divided by.
UNREADABLE = -math.inf
IMPOSSIBLE_SEGMENT = "impossible start, end or channel"

_NUMBER = r"\d{1,15}(?:[.,]\d{1,20})?(?:e-\d\d?)?"
_CLOCK = re.compile(r"(?:(\d{1,6}) days?,? )?(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:[.,]\d{1,20})?)")
_UNITS = {
    **dict.fromkeys(["d", "day", "days"], 86400.0),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 0.001),
}
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")


class Segment(NamedTuple):
    """A clip's part of its recording, as `decode` takes it. None means from the start, to the end, or all channels."""

    start: float | None
    end: float | None
    channel: int | None

    @classmethod
    def of(cls, clip: Mapping[Any, Any]) -> "Segment":
        """From a row of a table of clips, where what is not given is NaN."""
        start, end, channel = (None if pd.isna(clip[name]) else clip[name] for name in SEGMENT_COLUMNS)
        return cls(start, end, None if channel is None else int(channel))


def parse_duration(text: str) -> float | None:
    """Seconds, from a time that shows its units: 0 days 00:00:01.5, 1:02.5, 00:00:01,500, 1m30s, 500 ms or PT1.5S."""
    text = fold(text)
    if clock := _CLOCK.fullmatch(text):
        parts = zip(clock.groups("0"), (86400.0, 3600.0, 60.0, 1.0), strict=True)
        return round(sum(float(number.replace(",", ".")) * unit for number, unit in parts), 9)
    if iso := re.fullmatch(r"p(\d+d)?t(.+)", text):
        text = "".join(iso.groups(""))
    found = _PART.findall(text)
    if not found or _PART.sub("", text) or any(unit not in _UNITS for _, unit in found):
        return None
    return round(sum(float(number.replace(",", ".")) * _UNITS[unit] for number, unit in found), 9)


def parse_times(texts: pd.Series, per_second: float | pd.Series = 1.0) -> pd.Series:
    """Seconds: NaN where none is given, else `UNREADABLE` for what is no time. A bare number counts `per_second`."""
    is_plain = texts.str.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?")
    plain = texts.where(is_plain).astype(float)
    others = texts[~is_plain]
    numbers = map_distinct(others, parse_number, float)
    if isinstance(per_second, pd.Series) or per_second != 1:
        # Among milliseconds or samples, the comma in 48,000 more likely marks thousands than decimals.
        numbers = numbers.mask(others.str.contains(r",\d{3}$"))
    seconds = (plain.fillna(numbers) / per_second).fillna(map_distinct(others, parse_duration, float))
    given = ~map_distinct(others, _is_no_time, bool)
    return seconds.mask(seconds.isna() & given.reindex(texts.index, fill_value=False), UNREADABLE)


def parse_segments(clips: pd.DataFrame) -> pd.DataFrame:
    """For clips whose `start` and `end`, if they have any, are text in seconds."""
    start, end = (parse_times(clips[column]) if column in clips else math.nan for column in ("start", "end"))
    return with_segments(clips, start, end, [column for column in ("start", "end") if column in clips])


def with_segments(
    clips: pd.DataFrame, start: pd.Series | float, end: pd.Series | float, read_from: Sequence[str]
) -> pd.DataFrame:
    """`start`, `end` and `channel` as numbers in place of the columns `read_from`, and impossible ones as problems."""
    written = clips[[*read_from, *(["channel"] if "channel" in clips else [])]]
    channel = map_distinct(clips["channel"], _channel, float) if "channel" in clips else math.nan
    clips = clips.drop(columns=list(read_from)).assign(start=start, end=end, channel=channel)
    impossible = (clips[list(SEGMENT_COLUMNS)] < 0).any(axis="columns") | (clips["end"] <= clips["start"].fillna(0))
    values = [
        ", ".join(f"{column} {text}" for column, text in row.items() if text)
        for row in written[impossible].to_dict("records")
    ]
    shown = pd.Series(values, index=clips.index[impossible], dtype=str)
    return with_problem(clips, impossible, IMPOSSIBLE_SEGMENT, shown)


def cut_advice(columns: Sequence[str]) -> str:
    """A sentence to append where clips fail that these columns have cut."""
    if not columns:
        return ""
    return f" Clips are cut by {' and '.join(columns)}; to use whole files, pass --not-segments {','.join(columns)}."


def _is_no_time(text: str) -> bool:
    """NaT is how pandas, and so audformat, says "to the end". A time that is not known is no reason to take it all."""
    return fold(text).strip("-") in ("", "na", "n/a", "nan", "nat", "none", "null")


def _channel(text: str) -> float:
    if is_blank(text):
        return math.nan
    number = parse_number(text)
    return number if number is not None and number.is_integer() else UNREADABLE
