"""From the paths that a user names, be they audio files, folders, tables or manifests, to recordings.

What reads tables is imported only for a table, since the light runtime may be installed without pandas.
"""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.corpora.endings import ARROW_ENDINGS, TABLE_ENDINGS, ending_of
from speaker_platform.corpora.folders import AUDIO_ENDINGS, audio_files, describe_passed_over, files_by_depth
from speaker_platform.corpora.text import printable
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_trainers.audio.faults import reason_for
from speaker_trainers.features.embeddings import is_embedding_file

if TYPE_CHECKING:
    import pandas as pd


class NoEmbeddings(PlatformError):
    """A path that should give embeddings gives none."""


@dataclass(frozen=True)
class Clip:
    """A file, or a stretch of one, that gets a prediction."""

    path: str
    speaker: str = ""
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    # Why it cannot be used, where that is known without opening it.
    problem: str = ""
    # What the user knows it as, where `path` is a copy of audio that lay inside a table.
    name: str = ""

    @property
    def identity(self) -> dict[str, Any]:
        """What tells its row from the others."""
        given = {name: getattr(self, name) for name in ("speaker", "start", "end", "channel")}
        known = {name: value for name, value in given.items() if value not in ("", None)}
        return {"path": _as_text(self.name or self.path), **known}


@dataclass(frozen=True)
class Inputs:
    """The clips to predict, and the other files of the folders that were named."""

    clips: list[Clip]
    passed_over: list[str]
    # How the tables were read, such as which columns cut the clips.
    table_notes: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        passed_over = [describe_passed_over(self.passed_over)] if self.passed_over else []
        return " ".join([*self.table_notes, *passed_over])


def find_inputs(paths: Sequence[str | Path], home: Home, *, per_speaker: bool = False) -> Inputs:
    """With `per_speaker`, a file that no table gives a speaker belongs to the folder that it lies in."""
    clips, passed_over, table_notes = [], [], []
    for given in paths:
        path = Path(given).expanduser()
        if is_listing(path):
            _require_extra("parquet" if ending_of(path) in ARROW_ENDINGS else "tables", path)
            from speaker_platform.corpora.listing import read_listing

            listed = read_listing(path, home)
            clips += _from_listing(listed, path, per_speaker)
            table_notes += listed.attrs["notes"]
        elif path.is_dir():
            files, others = audio_files(path)
            if not files:
                note = describe_passed_over(others) if others else ""
                raise PlatformError(f"{printable(str(path))} holds no audio files. {note}".strip())
            clips += [_from_file(file, per_speaker) for file in files]
            passed_over += others
        else:
            clips.append(_from_file(str(path), per_speaker))
    return Inputs(clips, passed_over, tuple(map(printable, table_notes)))


def find_embeddings(paths: Sequence[str | Path], home: Home, *, per_speaker: bool = False) -> Inputs:
    """The same for a model that reads embeddings: .npy files, folders of them, and tables of paths or arrays."""
    from speaker_platform.corpora.corpus import are_embeddings
    from speaker_platform.corpora.listing import read_listing
    from speaker_platform.corpora.readers.clip_tables.finding import candidates

    clips = []
    for given in paths:
        path = Path(given).expanduser()
        files = [file for level in files_by_depth(path) for file in level] if path.is_dir() else [str(path)]
        if embeddings := sorted(filter(is_embedding_file, files)):
            clips += [_from_file(file, per_speaker) for file in embeddings]
            continue
        if ending_of(path) not in TABLE_ENDINGS and not (path.is_dir() and candidates(path)):
            raise NoEmbeddings(f"{printable(str(path))} is not a .npy file, a folder of them or a table")
        listed = read_listing(path, home, wants_embeddings=True)
        if not are_embeddings(listed["path"]):
            raise NoEmbeddings(f"{printable(str(path))} lists audio, and has no column named embedding")
        clips += _from_listing(listed, path, per_speaker)
    return Inputs(clips, [])


def is_listing(path: Path) -> bool:
    """Whether this is a table, a manifest or Kaldi's wav.scp, or a folder whose only audio is inside its tables."""
    if not path.is_dir():
        return ending_of(path) in TABLE_ENDINGS or path.name.lower() == "wav.scp"
    has_arrow_files = False
    for files in files_by_depth(path):
        if any(file.lower().endswith(AUDIO_ENDINGS) for file in files):
            return False
        has_arrow_files |= any(ending_of(Path(file)) in ARROW_ENDINGS for file in files)
    if not has_arrow_files:
        return False
    _require_extra("parquet", path)
    from speaker_platform.corpora.listing import holds_audio_in_tables

    return holds_audio_in_tables(path)


def _require_extra(extra: str, table: Path) -> None:
    """The platform has all of these packages. The light runtime has them only with one of its extras."""
    if not all(map(find_spec, ["filelock", "pandas", "python_calamine"])):
        raise PlatformError(f"To read {printable(str(table))}, install the runtime with its extra `{extra}`.")


def _from_file(file: str, per_speaker: bool) -> Clip:
    speaker = _as_text(str(Path(file).absolute().parent)) if per_speaker else ""
    return Clip(file, speaker, problem=_file_problem(file))


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8, but every output is."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _file_problem(file: str) -> str:
    """Opening a pipe or a device could wait for ever."""
    try:
        return "" if stat.S_ISREG(Path(file).stat().st_mode) else "not a file"
    except OSError as error:
        return reason_for(error)


def _from_listing(listed: "pd.DataFrame", path: Path, per_speaker: bool) -> list[Clip]:
    from speaker_platform.corpora.segments import Segment

    if per_speaker and (listed["speaker"] == "").all():
        raise PlatformError(f"{path} has no speaker column, which --per-speaker needs")
    return [
        Clip(
            row.path,
            row.speaker,
            **Segment.of(row._asdict())._asdict(),
            problem=row.problem or _file_problem(row.path),
            name=row.name,
        )
        for row in listed.itertuples()
    ]
