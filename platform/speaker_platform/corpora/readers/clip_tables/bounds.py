"""Which columns of a table say where each clip starts and ends, and in what unit.

A bound that went unread would put the whole of a two-person call under both speakers' labels, so a column that
looks like one is either used or refused.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import COLUMNS, PLACE, with_problem
from speaker_platform.corpora.readers.clip_tables.bound_names import Bound, as_bound, choose_bounds
from speaker_platform.corpora.readers.clip_tables.columns import is_nemo, is_speechbrain
from speaker_platform.corpora.segments import UNREADABLE, parse_times, with_segments
from speaker_platform.corpora.text import excerpt, map_distinct
from speaker_platform.errors import PlatformError
from speaker_trainers.audio.decoding import decode, sample_rate
from speaker_trainers.audio.faults import UnusableAudio, reason_for

# 0.1 s at 8 kHz, the shortest clip in samples. No corpus's usual clip lasts as many seconds.
_FEWEST_SAMPLES = 800
_CLIPS_PROBED = 5


def read_bounds(
    clips: pd.DataFrame, path: Path, header: Sequence[str], not_segments: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The clips with `start`, `end` and `channel` as numbers, and notes."""
    clips = clips.drop(columns=[name for name in ("start", "end") if name in not_segments], errors="ignore")
    bounds = [bound for column in clips if column not in not_segments and (bound := as_bound(clips[column]))]
    used = choose_bounds(bounds, duration_is_bound=is_nemo(header))
    # A duration is the file's length where there are no bounds, and adds nothing where there are two.
    for bound in bounds:
        if bound not in used.values() and (bound.role != "duration" or used.keys() in ({"start"}, {"end"})):
            raise _unused(bound, clips, used)
    if not used:
        _refuse_unnamed_bounds(clips, not_segments)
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
        if "end" in times:
            start = (end - duration).round(9).mask(duration < 0, UNREADABLE)
        else:
            end = (start.fillna(0) + duration).round(9)
    elif is_speechbrain(header):
        end = end.mask(end == start)
    clips = with_segments(clips, start, end, [bound.column for bound in used.values()])
    if _are_already_cut(clips):
        names = " and ".join(bound.column for bound in used.values())
        note = f"{path}: each file is as long as its {names} say, so it is already cut and is used whole."
        return clips.assign(start=math.nan, end=math.nan), [note]
    return clips, []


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


def _refuse_unnamed_bounds(clips: pd.DataFrame, not_segments: Collection[str]) -> None:
    """Bounds under unknown names, such as von and bis, give themselves away where several speakers share files."""
    if "speaker" not in clips or clips["path"].is_unique:
        return
    recordings = [clips[column] for column in ("path", "channel") if column in clips]
    if not (clips["speaker"].groupby(recordings).transform("nunique") > 1).mean() > 0.5:
        return
    others = clips.columns.difference([*COLUMNS, *not_segments, PLACE, "id"])
    varying = [column for column in others if clips[column].groupby(recordings).nunique().max() > 1]
    times = {column: parse_times(clips[column][:1000]) for column in varying}
    if totals := {column: seconds.sum() for column, seconds in times.items() if (seconds >= 0).all()}:
        raise _unused(Bound(min(totals, key=totals.__getitem__), "start"), clips, {})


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
