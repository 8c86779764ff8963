"""Columns whose names say that they hold the start, the end or the duration of a clip."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from speaker_platform.corpora.segments import UNREADABLE, parse_times

_ROLES = {
    **dict.fromkeys(["start", "begin", "beg", "onset", "from", "tmin", "xmin", "t0"], "start"),
    **dict.fromkeys(["end", "stop", "finish", "to", "until", "tmax", "xmax", "t1"], "end"),
    **dict.fromkeys(["duration", "dur", "length", "len"], "duration"),
    "offset": "offset",
}
# Bounds whatever words stand beside them. The others have more meanings, as in age_onset and dc_offset.
_PLAIN_WORDS = {"start", "begin", "end", "stop"}
# Bounds whatever the column holds. The others may be labels: `from` a country, and `stop` or `onset` a consonant.
_CLEAR_WORDS = {"start", "begin", "end", "offset", "duration"}
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], "seconds"),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], "milliseconds"),
    **dict.fromkeys(["sample", "samples"], "samples"),
    **dict.fromkeys(["frame", "frames", "idx", "index", "pos", "position", "min", "minutes", "us", "ns"], "unknown"),
}
_FILLERS = {"time", "timestamp", "ts", "t", "at", "in", "segment", "seg", "utt", "utterance", "turn", "clip", "chunk"}
_FILLERS |= {"audio", "wav"}
# Longest first, so that `startTime`, which arrives as `starttime`, falls into its words.
_WORD = re.compile("|".join(sorted({*_ROLES, *_UNITS, *_FILLERS}, key=len, reverse=True)))


@dataclass(frozen=True)
class Bound:
    """A column that looks like a bound."""

    column: str
    # start, end, duration or offset.
    role: str
    # None where the name gives none.
    unit: str | None = None
    # Whether every word of the name is known.
    is_understood: bool = True


def as_bound(values: pd.Series) -> Bound | None:
    """What a column seems to be, from its name and its first values."""
    column = str(values.name)
    if column in ("start", "end"):
        return Bound(column, column)
    words = [word for part in column.split("_") for word in _words(part)]
    roles = [word for word in words if word in _ROLES]
    is_understood = all(_WORD.fullmatch(word) for word in words)
    if column.startswith("_") or not roles or not (is_understood or _PLAIN_WORDS & set(roles)):
        return None
    if not _may_hold_times(values, is_clearly_named=is_understood and bool(_CLEAR_WORDS & set(roles))):
        return None
    # In start_offset and end_offset, the other word decides.
    meanings = {_ROLES[word] for word in roles} - {"offset"} or {"offset"}
    unit = next((_UNITS[word] for word in words if word in _UNITS), None)
    return Bound(column, max(meanings), unit, is_understood and len(meanings) == 1 and unit != "unknown")


def _may_hold_times(values: pd.Series, *, is_clearly_named: bool) -> bool:
    """Not the date and hour at which a call began, nor the `mfcc` of a column `front_end`."""
    sample = values[values != ""][:1000]
    if sample.str.contains(r"\d+[-/.]\d+[-/.]\d+").mean() > 0.5:
        return False
    times = parse_times(sample).dropna()
    return not times.empty and (is_clearly_named or (times != UNREADABLE).mean() >= 0.5)


def _words(part: str) -> list[str]:
    words = _WORD.findall(part)
    # Not "send" or "tend": a single letter is a word only where it stands alone, or as in "tstart".
    is_split = "".join(words) == part and (min(map(len, words), default=0) > 1 or part in ("tstart", "tend", "tstop"))
    return words if is_split else [part]


def choose_bounds(bounds: Sequence[Bound], *, duration_is_bound: bool) -> dict[str, Bound]:
    """Up to two of the start, the end and the duration. A duration alone is the file's length, except to NeMo."""
    best: dict[str, Bound] = {}
    for bound in sorted(bounds, key=lambda bound: (bound.column != bound.role, bound.column)):
        if bound.is_understood:
            best.setdefault(bound.role, bound)
    # An offset is where a clip starts, except beside an onset.
    if offset := best.pop("offset", None):
        if "start" not in best:
            best["start"] = offset
        elif "onset" in best["start"].column:
            best.setdefault("end", offset)
    ends = best.keys() & {"start", "end"}
    if len(ends) == 2 or not (ends or duration_is_bound):
        best.pop("duration", None)
    return {role: best[role] for role in ("start", "end", "duration") if role in best}
