"""The names that other tools give to the platform's columns, and to a clip's start, end and duration."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from speaker_platform.corpora.segments import UNREADABLE, parse_times
from speaker_platform.corpora.tables import Aliases

_NEMO_PATHS = ("audio_filepath", "audio_filename")
_SPEECHBRAIN_PATHS = ("wav", "wav_file")
_SPEAKERS = [
    *("speaker_id", "speakerid", "spk", "spk_id", "client_id", "spkid", "spkr", "spkr_id", "speaker_name"),
    *("actor_id", "actorid", "reader_id", "subject_id", "participant_id", "talker", "talker_id"),
]
_LABELS = {"gender": ["sex"], "age": ["age_years"], "age_group": ["agegroup"], "height_cm": ["heightcm", "height"]}

# A column of precomputed embeddings, as .npy paths or as arrays. It gives the clips if no column names audio.
EMBEDDING_NAMES = (
    *("embedding", "embeddings", "embedding_path", "embedding_file", "speaker_embedding", "speaker_embeddings", "emb"),
    *("xvector", "x_vector", "ivector", "i_vector", "dvector", "d_vector", "npy", "npy_path"),
)

CLIP_ALIASES: Aliases = {
    "path": [
        *("file", "filename", "file_name", "filepath", "file_path", "audio_path", "audio_file", "audio", "wav"),
        *(*_NEMO_PATHS, "audio_file_name", "audio_file_path", "wav_file", "wav_path", "wav_filename"),
        *EMBEDDING_NAMES,
    ],
    "speaker": _SPEAKERS,
    "channel": ["channel_selector"],
    **_LABELS,
}
# In a table with a row per speaker, a bare ID can only be the speaker's.
SPEAKER_ALIASES: Aliases = {"speaker": [*_SPEAKERS, "id", "reader", "actor", "subject", "participant"], **_LABELS}

_STARTS = ["start", "starts", "begin", "beg", "onset", "tbeg", "tbegin", "stime", "sttime", "btime"]
_ENDS = ["end", "ends", "stop", "finish", "to", "until", "etime"]
_DURATIONS = ["duration", "dur", "tdur"]
_ROLES = {
    **dict.fromkeys([*_STARTS, "from", "tmin", "xmin", "t0"], "start"),
    **dict.fromkeys([*_ENDS, "tmax", "xmax", "t1"], "end"),
    **dict.fromkeys([*_DURATIONS, "length", "len"], "duration"),
    "offset": "offset",
}
# The words that make a pair, in the names of two columns.
_PAIRS = [
    *((start, end) for start in _STARTS for end in [*_ENDS, *_DURATIONS]),
    *(("offset", duration) for duration in _DURATIONS),
    *[("onset", "offset"), ("from", "to"), ("from", "until"), ("t0", "t1"), ("tmin", "tmax"), ("xmin", "xmax")],
]
# Bounds only as one of a pair. Alone, `from` may be a year, `t1` a score, and `stop` or `onset` a consonant.
_AMBIGUOUS_WORDS = {"starts", "ends", "onset", "stop", "finish", "from", "to", "until"}
_AMBIGUOUS_WORDS |= {"t0", "t1", "tmin", "tmax", "xmin", "xmax"}
# Look like bounds beside any unknown word. The others have more meanings, as in voice_onset and pitch_offset.
_PLAIN_WORDS = {"start", "begin", "end", "stop"}
# Bounds whatever the column holds. The others may be labels.
_CLEAR_WORDS = {"start", "begin", "end", "offset", "duration"}
# With one of these, a column is not about a time within a recording.
_OTHER_MEANINGS = {"age", "year", "month", "week", "day", "date", "dc", "utc", "tz", "timezone"}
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


def is_nemo(header: Sequence[str]) -> bool:
    return any(name in header for name in _NEMO_PATHS)


def is_speechbrain(header: Sequence[str]) -> bool:
    return "id" in header and any(name in header for name in _SPEECHBRAIN_PATHS)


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


def find_bounds(clips: pd.DataFrame, not_segments: Collection[str]) -> list[Bound]:
    """The columns that look like bounds, from their names and their first values."""
    columns = [name for name in clips if name not in not_segments and not name.startswith("_")]
    columns = [name for name in columns if not _OTHER_MEANINGS & set(name.split("_"))]
    bounds = {name: bound for name in columns if (bound := _as_bound(clips[name]))}
    words = {name: set(_words_of(name)) & _ROLES.keys() for name in bounds}
    clear = {name: bound for name, bound in bounds.items() if not words[name] <= _AMBIGUOUS_WORDS}
    if {"start", "end"} <= {bound.role for bound in clear.values() if bound.is_understood}:
        return list(clear.values())
    present = {word for each in words.values() for word in each}
    paired = {word for pair in _PAIRS if present.issuperset(pair) for word in pair}
    found = [bound for name, bound in bounds.items() if name in clear or words[name] & paired]
    return found + [Bound(name, "start", is_understood=False) for name in _other_starts(clips, columns, bounds)]


def _other_starts(clips: pd.DataFrame, columns: Sequence[str], known: Collection[str]) -> list[str]:
    """The first of each pair that has unknown words in its names, as speech_onset and speech_offset have."""
    timed = {
        name
        for name in columns
        if any(word in name for word in _ROLES) and _may_hold_times(clips[name], is_clearly_named=False)
    }
    return [
        name
        for name in sorted(timed.difference(known))
        if any(first in name and name.replace(first, second) in timed for first, second in _PAIRS)
        or ("offset" in name.split("_") and "duration" in timed)
    ]


def _as_bound(values: pd.Series) -> Bound | None:
    column = str(values.name)
    if column in ("start", "end"):
        return Bound(column, column)
    words = _words_of(column)
    roles = [word for word in words if word in _ROLES]
    is_understood = all(_WORD.fullmatch(word) for word in words)
    if not roles or not (is_understood or _PLAIN_WORDS & set(roles)):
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


def _words_of(column: str) -> list[str]:
    return [word for part in re.sub(r"_in_(file|recording)", "", column).split("_") for word in _words(part)]


def _words(part: str) -> list[str]:
    words = _WORD.findall(part)
    # Not "send" or "tend": a single letter is a word only where it stands alone, or as in "tstart".
    is_split = "".join(words) == part and (min(map(len, words), default=0) > 1 or part in ("tstart", "tend", "tstop"))
    return words if is_split else [part]


def choose_bounds(bounds: Sequence[Bound], *, duration_is_bound: bool) -> dict[str, Bound]:
    """A start, and an end or a duration. A duration with no start is the file's length, except to NeMo."""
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
    if "end" in best or not ("start" in best or duration_is_bound):
        best.pop("duration", None)
    # `start` has a meaning by itself, and `length` may be that of anything.
    if [best[role].column for role in ("start", "duration") if role in best] in (["start", "length"], ["start", "len"]):
        del best["duration"]
    return {role: best[role] for role in ("start", "end", "duration") if role in best}
