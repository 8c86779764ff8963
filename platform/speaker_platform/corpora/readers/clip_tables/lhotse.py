"""lhotse's manifests: supervisions with the recordings beside them, or cuts, which hold both."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speaker_platform.corpora.corpus import PROBLEM, SEGMENT_COLUMNS, UNWANTED, VALUE
from speaker_platform.corpora.endings import JSON_ENDINGS, ending_of
from speaker_platform.corpora.labels import parse_number
from speaker_platform.corpora.readers.clip_tables.columns import CLIP_ALIASES
from speaker_platform.corpora.readers.kaldi import resolve_entry
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.tables.json_records import flatten, read_records, table_of
from speaker_platform.corpora.tables.table import Table, aliased
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file

_LABELS = ("speaker", "gender", "language", "text")
# lhotse rounds a supervision's duration, so one that covers its recording may differ from it by this much.
_ROUNDING_SECONDS = 0.001


@dataclass(frozen=True, slots=True)
class _Track:
    """One source of a recording: a file and the numbers that lhotse gives its channels."""

    channels: tuple[str, ...]
    path: str
    # The channel that a conversion command takes from the file.
    taken: str
    problem: str


@dataclass(frozen=True, slots=True)
class _Recording:
    tracks: tuple[_Track, ...]
    seconds: float | None
    is_altered: bool


def lhotse_files(path: Path) -> tuple[Path, ...]:
    """The supervisions and the recordings, given either; or the cuts; or nothing if the file is not lhotse's."""
    if ending_of(path) not in JSON_ENDINGS:
        return ()
    require_real_file(path)
    _, first = next(read_records(path), (0, {}))
    if "supervisions" in first or "tracks" in first:
        return (path,)
    if "sources" in first and "sampling_rate" in first:
        return _beside(path, "recordings", "supervisions"), path
    # A manifest of another tool may name its recording too, but it names a file as well.
    if {"recording_id", "start", "duration"} <= first.keys() and not first.keys() & {"path", *CLIP_ALIASES["path"]}:
        return path, _beside(path, "supervisions", "recordings")
    return ()


def read_lhotse(files: tuple[Path, ...], source: Source) -> Table:
    """A row for each supervision. Its `custom` fields are columns."""
    rows = _from_cuts(files[0], source) if len(files) == 1 else _from_supervisions(files[0], files[1], source)
    table = table_of(rows, files[0])
    if table.empty:
        raise PlatformError(f"{files[0]} has no supervisions, which are what names the speakers.")
    return aliased(table, files[0], "path", CLIP_ALIASES, source.request.column)


def _beside(path: Path, kind: str, other: str) -> Path:
    partner = path.with_name(path.name.replace(kind, other))
    for name in (partner.name, partner.name.removesuffix(".gz"), f"{partner.name}.gz"):
        if kind in path.name and path.with_name(name).is_file():
            return path.with_name(name)
    raise PlatformError(
        f"{path} holds lhotse's {kind}, which need their {other} in the same folder, in a file whose name has "
        f"`{other}` in place of `{kind}`."
    )


def _from_supervisions(supervisions: Path, recordings: Path, source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    known: dict[str, _Recording] = {}
    for line, fields in read_records(recordings):
        name, recording = str(fields.get("id")), _recording(fields, recordings, line, source)
        if known.setdefault(name, recording) != recording:
            raise PlatformError(f"{recordings}, line {line}: {name[:80]!r} is listed twice with different values.")
    for line, supervision in read_records(supervisions):
        recording_id = str(supervision.get("recording_id"))
        if found := known.get(recording_id):
            yield line, _row(supervision, found, 0.0)
        else:
            yield line, _unusable(supervision, f"its recording is not in {recordings.name}", recording_id)


def _from_cuts(cuts: Path, source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    for line, cut in read_records(cuts):
        offset = parse_number(str(cut.get("start")))
        if "tracks" in cut or not isinstance(cut.get("recording"), dict) or offset is None:
            yield line, _unusable(cut, "a cut that is mixed or has no recording", str(cut.get("type", "")))
            continue
        recording = _recording(cut["recording"], cuts, line, source)
        # A supervision's times count from the start of its cut.
        for supervision in _objects(cut, "supervisions", cuts, line):
            yield line, _row(supervision, recording, offset)


def _objects(fields: dict[str, Any], key: str, path: Path, line: int) -> list[dict[str, Any]]:
    listed = fields.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise PlatformError(f"{path}, line {line}: `{key}` is not a list of objects, as lhotse writes it.")
    return listed


def _recording(fields: dict[str, Any], path: Path, line: int, source: Source) -> _Recording:
    tracks = []
    for each in _objects(fields, "sources", path, line):
        kind, location = each.get("type"), str(each.get("source") or "")
        if kind == "file":
            audio = location, "", ""
        elif kind == "command":
            audio = resolve_entry(f"{location} |", path, source)
        else:
            audio = "", "", "its audio is neither a file nor a command, but a URL or in an archive"
        tracks.append(_Track(_channels(each.get("channels")), *audio))
    is_altered = any(each.get("name") != "Resample" for each in _objects(fields, "transforms", path, line))
    return _Recording(tuple(tracks), parse_number(str(fields.get("duration"))), is_altered)


def _channels(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else (str(value or "0"),)


def _labels(supervision: dict[str, Any]) -> dict[str, str]:
    custom = supervision.get("custom")
    cells = flatten(custom) if isinstance(custom, dict) else {}
    # These names are for the supervision's own segment.
    cells = {name: value for name, value in cells.items() if name not in (*SEGMENT_COLUMNS, "path")}
    return cells | flatten({"utterance": supervision.get("id"), **{key: supervision.get(key) for key in _LABELS}})


def _unusable(supervision: dict[str, Any], problem: str, value: str) -> dict[str, str]:
    return _labels(supervision) | {"path": "", PROBLEM: problem, VALUE: value}


def _row(supervision: dict[str, Any], recording: _Recording, offset: float) -> dict[str, str]:
    wanted = _channels(supervision.get("channel"))
    track = next((track for track in recording.tracks if set(wanted) & set(track.channels)), None)
    if track is None:
        return _unusable(supervision, "its recording has no such channel", ", ".join(wanted))
    row = _labels(supervision) | {"path": track.path, "channel": track.taken, PROBLEM: track.problem}
    if not set(track.channels) <= set(wanted):
        row["channel"] = str(next(place for place, channel in enumerate(track.channels) if channel in wanted))
    if recording.is_altered:
        row[UNWANTED] = "a copy that lhotse alters as it reads, such as by perturb_speed"

    written = [str(supervision.get(key)) for key in ("start", "duration")]
    start, duration = map(parse_number, written)
    if start is None or duration is None:
        return _unusable(supervision, "impossible start, end or channel", "start {}, duration {}".format(*written))
    start += offset
    if start != 0 or recording.seconds is None or abs(duration - recording.seconds) > _ROUNDING_SECONDS:
        row |= {"start": str(round(start, 9)), "end": str(round(start + duration, 9))}
    return row
