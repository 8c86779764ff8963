"""Which columns of a table say where each clip starts and ends, and in what unit.

A bound that went unread would put the whole of a two-person call under both speakers' labels, so a column that
looks like one is either used or refused.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import COLUMNS, PLACE, with_problem
from speaker_platform.corpora.readers.clip_tables.columns import (
    Bound,
    choose_bounds,
    find_bounds,
    is_nemo,
    is_speechbrain,
)
from speaker_platform.corpora.readers.reader import Reading
from speaker_platform.corpora.segments import parse_times, with_segments
from speaker_platform.corpora.text import excerpt, map_distinct
from speaker_platform.errors import PlatformError
from speaker_trainers.audio.decoding import decode, sample_rate
from speaker_trainers.audio.faults import UnusableAudio, reason_for

# 0.1 s at 8 kHz, the shortest clip in samples. No corpus's usual clip lasts as many seconds.
_FEWEST_SAMPLES = 800
_CLIPS_PROBED = 5
# Names of what may be a clip's length, the surer ones first.
_DURATION = re.compile(r"duration|dur(_|$)|(samples|frames|nsamp)(?!_per)|(sample|frame)_?count")
_LENGTH = re.compile(r"length|(?<!per)(^|_)(len|secs?|seconds|ms)(_|$)")
_TIME_OF_DAY = r"([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?"


def read_bounds(clips: pd.DataFrame, path: Path, header: Sequence[str], not_segments: Collection[str]) -> Reading:
    """The clips with `start`, `end` and `channel` as numbers."""
    clips = clips.drop(columns=[name for name in ("start", "end") if name in not_segments], errors="ignore")
    bounds = find_bounds(clips, not_segments)
    used = choose_bounds(bounds, duration_is_bound=is_nemo(header))
    # A duration is the file's length where there are no bounds, and adds nothing where there are two.
    for bound in bounds:
        if bound not in used.values() and bound.role != "duration":
            raise _unused(bound, clips, used)
    notes = []
    if used.keys() in ({"start"}, {"end"}):
        (lone,) = used.values()
        if _is_time_of_day(lone, clips):
            used, notes = {}, [f"{path}: {lone.column} is taken for a time of day, and does not cut the clips."]
        elif lengths := _lengths_beside(lone, clips, not_segments):
            notes = [f"{path}: {lone.column} is read by itself, and {' and '.join(lengths)} does not cut the clips."]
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
    columns = tuple(bound.column for bound in used.values())
    clips = with_segments(clips, start, end, columns)
    if _are_already_cut(clips):
        # Starts that all lie within their files are not those of some longer recordings.
        if columns[0] == "start" and "duration" in times and not (start >= times["duration"]).any():
            note = f"{path}: {columns[1]} is the length of each file, and does not cut the clips."
            return Reading(clips.assign(end=math.nan), (note,), cut_by=("start",))
        note = (
            f"{path}: each file is as long as its {' and '.join(columns)} say, so it is already cut and is used whole."
        )
        return Reading(clips.assign(start=math.nan, end=math.nan), (note,))
    is_cut = clips["start"].notna().any() or clips["end"].notna().any()
    return Reading(clips, tuple(notes), cut_by=columns if is_cut else ())


def _is_time_of_day(lone: Bound, clips: pd.DataFrame) -> bool:
    """As is a start_time of 14:30 with no end, where each file is listed once."""
    if lone.column in ("start", "end") or lone.role == "offset" or not clips["path"].is_unique:
        return False
    values = clips[lone.column]
    return bool(values[values != ""].str.fullmatch(_TIME_OF_DAY).all())


def _lengths_beside(lone: Bound, clips: pd.DataFrame, not_segments: Collection[str]) -> list[str]:
    """Refuses a column that may give the clips' other end, and returns those that are more likely ordinary.

    `start` and `end` each have a meaning alone. It is not in doubt where each file is listed once, unless `start`
    stands beside a duration.
    """
    stands_alone = lone.column in ("start", "end") and clips["path"].is_unique
    ordinary = []
    for column in clips.columns.difference([*COLUMNS, *not_segments, lone.column], sort=False):
        is_duration = _DURATION.search(column)
        if column.startswith("_") or not (is_duration or _LENGTH.search(column)):
            continue
        if not (parse_times(clips[column][:1000]).dropna() >= 0).mean() >= 0.5:
            continue
        if stands_alone and (lone.role == "end" or not is_duration):
            ordinary.append(column)
            continue
        first = clips[clips[column] != ""].iloc[0]
        raise PlatformError(
            f"{first[PLACE]}: the column {column} ({excerpt(first[column])}) may say how long a clip lasts, but only "
            f"{lone.column} would cut it. If it does, give a start and a duration (seconds), or duration_ms or "
            f"duration_samples, in the table or as in --column duration={column}. If not, rename it or pass "
            f"--not-segments {column}."
        )
    return ordinary


def _unused(bound: Bound, clips: pd.DataFrame, used: dict[str, Bound]) -> PlatformError:
    first = clips[clips[bound.column] != ""].iloc[0]
    role = "start" if bound.role == "offset" else bound.role
    cause = (
        f"{used[role].column} already gives the {role}"
        if role in used
        else "its name does not show its meaning and unit"
    )
    return PlatformError(
        f"{first[PLACE]}: the column {bound.column} ({excerpt(first[bound.column])}) seems to say where a clip "
        f"starts or ends, but {cause}. If it does, name it start or end (seconds), or start_ms, end_sample or the "
        f"like, in the table or as in --column {role}={bound.column}. If not, rename it or pass "
        f"--not-segments {bound.column}."
    )


def _counts_samples(clips: pd.DataFrame, used: dict[str, Bound], path: Path, header: Sequence[str]) -> bool:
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
    if end.endswith("stop") and ("wav" in header or "wav_file" in header):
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
