"""Which columns of a table say where each clip starts and ends, and in what unit.

A bound that went unread would put the whole of a two-person call under both speakers' labels, so a column that
looks like one is either used or refused.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE, with_problem
from speaker_platform.corpora.readers.clip_tables.columns import is_nemo, is_speechbrain
from speaker_platform.corpora.segments import UNREADABLE, parse_times, with_segments
from speaker_platform.corpora.text import excerpt, map_distinct
from speaker_platform.errors import PlatformError
from speaker_trainers.audio.decoding import decode, sample_rate
from speaker_trainers.audio.faults import UnusableAudio, reason_for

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
# 0.1 s at 8 kHz, the shortest clip in samples. No corpus's usual clip lasts as many seconds.
_FEWEST_SAMPLES = 800
_CLIPS_PROBED = 5


@dataclass(frozen=True)
class _Bound:
    column: str
    role: str
    # None where the name gives none.
    unit: str | None = None
    # Whether every word of the name is known.
    is_understood: bool = True


def read_bounds(
    clips: pd.DataFrame, path: Path, header: Sequence[str], not_segments: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The clips with `start`, `end` and `channel` as numbers, and notes."""
    clips = clips.drop(columns=[name for name in ("start", "end") if name in not_segments], errors="ignore")
    bounds = [bound for column in clips if column not in not_segments and (bound := _bound(clips[column]))]
    used = _choose(bounds, duration_is_bound=is_nemo(header))
    for bound in bounds:
        if bound not in used.values() and bound.role != "duration":
            raise _unused(bound, clips, path, used)
    if _counts_samples(clips, used, path, header):
        used = {role: replace(bound, unit="samples") for role, bound in used.items()}
    per_second: dict[str | None, float | pd.Series] = {None: 1.0, "seconds": 1.0, "milliseconds": 1000.0}
    if any(bound.unit == "samples" for bound in used.values()):
        clips, per_second["samples"] = _sample_rates(clips)

    times = {role: parse_times(clips[bound.column], per_second[bound.unit]) for role, bound in used.items()}
    absent = pd.Series(math.nan, index=clips.index)
    start, end = times.get("start", absent), times.get("end", absent)
    if "duration" in times:
        # To NeMo, a duration of 0 means "to the end".
        duration = times["duration"].mask(times["duration"] == 0) if is_nemo(header) else times["duration"]
        end = (start.fillna(0) + duration).round(9)
    elif is_speechbrain(header):
        end = end.mask(end == start)
    clips = with_segments(clips, start, end, [bound.column for bound in used.values()])
    if _are_already_cut(clips):
        names = " and ".join(bound.column for bound in used.values())
        note = f"{path}: each file is as long as its {names} say, so it is already cut and is used whole."
        return clips.assign(start=math.nan, end=math.nan), [note]
    return clips, []


def _bound(values: pd.Series) -> _Bound | None:
    column = str(values.name)
    if column in ("start", "end"):
        return _Bound(column, column)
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
    return _Bound(column, max(meanings), unit, is_understood and len(meanings) == 1 and unit != "unknown")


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


def _choose(bounds: Sequence[_Bound], *, duration_is_bound: bool) -> dict[str, _Bound]:
    """The start, and the end or else the duration. A duration alone is the file's length, except to NeMo."""
    best: dict[str, _Bound] = {}
    for bound in sorted(bounds, key=lambda bound: (bound.column != bound.role, bound.column)):
        if bound.is_understood:
            best.setdefault(bound.role, bound)
    # An offset is where a clip starts, except beside an onset.
    if offset := best.pop("offset", None):
        if "start" not in best:
            best["start"] = offset
        elif "onset" in best["start"].column:
            best.setdefault("end", offset)
    if "end" in best or not ("start" in best or duration_is_bound):
        best.pop("duration", None)
    return {role: best[role] for role in ("start", "end", "duration") if role in best}


def _unused(bound: _Bound, clips: pd.DataFrame, path: Path, used: dict[str, _Bound]) -> PlatformError:
    first = clips[clips[bound.column] != ""].iloc[0]
    role = "end" if bound.role == "end" else "start"
    cause = f"{used[role].column} already does" if role in used else "its name does not show its meaning and unit"
    return PlatformError(
        f"{first[PLACE]}: the column {bound.column} ({excerpt(first[bound.column])}) seems to say where a clip "
        f"{role}s, but {cause}. If it does, name it {role} (seconds), {role}_ms or {role}_sample, in {path.name} or "
        f"with --column {role}={bound.column}. If not, rename it or pass --not-segments {bound.column}."
    )


def _counts_samples(clips: pd.DataFrame, used: dict[str, _Bound], path: Path, header: Sequence[str]) -> bool:
    """SpeechBrain's `start` and `stop` are samples in most of its recipes, and seconds in a few."""
    if "end" not in used or any(bound.unit for bound in used.values()):
        return False
    texts = {role: clips[bound.column][clips[bound.column] != ""] for role, bound in used.items()}
    if not all(text.str.fullmatch(r"-?[0-9]{1,15}(\.0)?").all() for text in texts.values()):
        return False
    lengths = texts["end"].astype(float).sub(texts["start"].astype(float) if "start" in texts else 0)
    if not lengths[lengths > 0].median() >= _FEWEST_SAMPLES:
        return False
    end = used["end"].column
    if end.endswith("stop") and (is_speechbrain(header) or "wav" in header):
        return True
    # `end` itself is documented as seconds.
    if end != "end":
        raise PlatformError(
            f"{path}: the numbers in {end}, such as {texts['end'].iloc[0]}, are too large to be seconds. Give the unit "
            f"in the names of both bounds, as in end_ms or end_sample, or with --column end_ms={end}."
        )
    return False


def _sample_rates(clips: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    faults = {}

    def rate_of(file: str) -> float:
        try:
            return sample_rate(Path(file))
        except UnusableAudio as fault:
            faults[file] = str(fault)
        except OSError as error:
            faults[file] = reason_for(error)
        return 1

    rates = map_distinct(clips["path"], lambda file: rate_of(file) if file and "\0" not in file else 1, float)
    return with_problem(clips, clips["path"].isin(faults), clips["path"].map(faults)), rates


def _are_already_cut(clips: pd.DataFrame) -> bool:
    """Data sets of cut clips often keep the times that the clips had in the original recordings."""
    later = clips[(clips["start"] > 0.1) & (clips["end"] > clips["start"]) & ~clips["path"].str.contains("\0")]
    if later.empty or later["path"].duplicated().any():
        return False
    for clip in later.sort_values("path")[:: math.ceil(len(later) / _CLIPS_PROBED)].to_dict("records"):
        length = clip["end"] - clip["start"]
        try:
            seconds = decode(Path(clip["path"]), end=length + 1, may_end_early=True).seconds
        except (UnusableAudio, OSError):
            return False
        if abs(seconds - length) > 0.1:
            return False
    return True
