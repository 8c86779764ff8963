"""From the paths that a user names, be they audio files, folders or tables, to recordings."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.corpus import SEGMENT_COLUMNS
from speaker_platform.corpora.folders import audio_files, describe_passed_over
from speaker_platform.corpora.labels import is_blank, parse_number
from speaker_platform.corpora.readers import own_table
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.tables.files import SPREADSHEET_ENDINGS
from speaker_platform.corpora.text import fold, printable
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_trainers.audio.faults import reason_for

TABLE_ENDINGS = (".csv", ".tsv", ".parquet", *SPREADSHEET_ENDINGS)


@dataclass(frozen=True)
class Clip:
    path: str
    speaker: str = ""
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    # Why it cannot be used, where that is known without opening it.
    problem: str = ""

    @property
    def identity(self) -> dict[str, Any]:
        """What tells its row from the others."""
        given = {name: getattr(self, name) for name in ("speaker", *SEGMENT_COLUMNS)}
        return {"path": _as_text(self.path), **{name: each for name, each in given.items() if each not in ("", None)}}


@dataclass(frozen=True)
class Inputs:
    """The clips to predict, and the other files of the folders that were named."""

    clips: list[Clip]
    passed_over: list[str]

    @property
    def note(self) -> str:
        return describe_passed_over(self.passed_over) if self.passed_over else ""


def find_inputs(paths: Sequence[str | Path], home: Home, *, per_speaker: bool = False) -> Inputs:
    """With `per_speaker`, a file that no table gives a speaker belongs to the folder that it lies in."""
    clips, passed_over = [], []
    for given in paths:
        path = Path(given).expanduser()
        if path.suffix.lower() in TABLE_ENDINGS and not path.is_dir():
            clips += _from_table(path, home, per_speaker)
        elif path.is_dir():
            files, others = audio_files(path)
            if not files:
                note = describe_passed_over(others) if others else ""
                raise PlatformError(f"{printable(str(path))} holds no audio files. {note}".strip())
            clips += [_from_file(file, per_speaker) for file in files]
            passed_over += others
        else:
            clips.append(_from_file(str(path), per_speaker))
    return Inputs(clips, passed_over)


def find_clips(paths: Sequence[str | Path], home: Home, *, per_speaker: bool = False) -> list[Clip]:
    return find_inputs(paths, home, per_speaker=per_speaker).clips


def _from_file(file: str, per_speaker: bool) -> Clip:
    speaker = _as_text(str(Path(file).absolute().parent)) if per_speaker else ""
    return Clip(file, speaker, problem=_file_problem(file))


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8, but every output is."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _file_problem(file: str) -> str:
    """Opening a pipe or a device could wait for ever."""
    if not file:
        return "no audio path"
    try:
        return "" if Path(file).is_file() else "not a file" if Path(file).exists() else "missing file"
    except OSError as error:
        return reason_for(error)


def _from_table(path: Path, home: Home, per_speaker: bool) -> list[Clip]:
    if not path.is_file():
        raise PlatformError(f"{path}: there is no such table")

    def read(*, without_speakers: bool) -> pd.DataFrame:
        request = CorpusRequest(name="csv", each_row_is_a_speaker=without_speakers)
        return own_table.read(Source(path.resolve(), request, home)).clips

    try:
        table = read(without_speakers=False)
    except PlatformError:
        table = read(without_speakers=True).assign(speaker="")
        if per_speaker:
            raise PlatformError(f"{path} has no speaker column, which --per-speaker needs") from None
    if table.empty:
        raise PlatformError(f"{path} lists no files")
    spellings: dict[str, str] = {}
    rows = table.reindex(columns=["path", "speaker", *SEGMENT_COLUMNS], fill_value="").to_numpy()
    return [_listed(file, spellings.setdefault(fold(speaker), speaker), segment) for file, speaker, *segment in rows]


def _listed(file: str, speaker: str, segment: list[str]) -> Clip:
    start, end, channel = numbers = [parse_number(text) for text in segment]
    unreadable = any(not is_blank(text) and (n is None or n < 0) for text, n in zip(segment, numbers, strict=True))
    if unreadable or (end is not None and end <= (start or 0)) or (channel or 0) % 1:
        return Clip(file, speaker, problem="impossible start, end or channel")
    return Clip(file, speaker, start, end, None if channel is None else int(channel), _file_problem(file))
