"""Where a corpus lies, and which files it is read from.

A corpus is looked for where the user says, else where it last was, else under ./data.
"""

import difflib
import os
from dataclasses import replace
from pathlib import Path

from speaker_platform.corpora.demo import ensure_demo
from speaker_platform.corpora.folders import absolute_paths
from speaker_platform.corpora.readers import READERS, kaldi
from speaker_platform.corpora.readers.clip_tables.finding import NoSingleTable
from speaker_platform.corpora.readers.clip_tables.reading import open_clip_table, tables_of
from speaker_platform.corpora.readers.reader import Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.tables import MissingColumns
from speaker_platform.corpora.tables.table import resolved
from speaker_platform.errors import PlatformError
from speaker_platform.files import write_atomically
from speaker_platform.home import Home


def locate(request: CorpusRequest, home: Home) -> CorpusRequest:
    """The request with the absolute path of every source."""
    _check_names(request)
    data = {name: _locate(name, request, home) for name in request.sources}
    speakers = {name: _existing(path, f"--speakers for {name}") for name, path in request.speakers.items()}
    return request.model_copy(update={"data": data, "speakers": speakers})


def remember(name: str, path: Path, home: Home) -> None:
    if name != "demo" and last_given(name, home) != path:
        write_atomically(_memory(name, home), os.fsencode(path))


def last_given(name: str, home: Home) -> Path | None:
    memory = _memory(name, home)
    return Path(os.fsdecode(memory.read_bytes())) if memory.exists() else None


def _memory(name: str, home: Home) -> Path:
    return home.corpora / "locations" / name


def _check_names(request: CorpusRequest) -> None:
    for name in request.sources:
        if name not in READERS:
            guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, READERS, 1))
            raise PlatformError(f"Unknown corpus {name!r}.{guess} The corpora are: {', '.join(READERS)}.")
        if request.sources.count(name) > 1:
            raise PlatformError(f"{request.name} names {name} twice. A combination takes each corpus once.")
    for option, paths in [("--data", request.data), ("--speakers", request.speakers)]:
        for name in paths.keys() - set(request.sources):
            raise PlatformError(f"{option} names {name!r}, which is not part of {request.name}.")


def _existing(given: Path, option: str) -> Path:
    path = resolved(given)
    if not path.exists():
        raise PlatformError(f"{path} does not exist ({option}).")
    return path


def _locate(name: str, request: CorpusRequest, home: Home) -> Path:
    if given := request.data.get(name):
        path = _existing(given, f"--data for {name}")
        if not path.is_dir() and not READERS[name].reads_a_file:
            raise PlatformError(f"{path} is a file; --data for {name} is the folder of the unpacked corpus.")
        return path
    if name == "demo":
        return ensure_demo(home.corpora, speakers=request.demo_speakers, clips_per_speaker=request.demo_clips)
    last, usual = last_given(name, home), Path("data", name).resolve()
    for candidate in (last, usual):
        if candidate and candidate.exists():
            return candidate
    gone = f" It was last at {last}, which is gone." if last else ""
    option = f"--data {name}=PATH" if len(request.sources) > 1 else "--data PATH"
    raise PlatformError(
        f"Cannot find {name}.{gone} {READERS[name].how_to_get}\nPut it in {usual} or pass {option}. "
        "To try the platform on synthetic speech instead, name the corpus demo."
    )


def needed_files(name: str, source: Source) -> tuple[list[str], list[Path]]:
    """The audio files that a source's tables name, and those tables. Nothing is unpacked, and no pipe is run.

    Corpora with a layout of their own lie wholly in their folder, and have only a --speakers table to add.
    """
    source = replace(source, request=source.request.model_copy(update={"run_pipes": False}))
    listed: list[str] = []
    tables: list[Path] = []
    if name == "kaldi":
        for scp in kaldi.find_lists(source.root):
            listed += kaldi.read_directory(scp.parent, source)["path"].dropna().tolist()
            tables.append(scp)
    elif name == "csv":
        try:
            for path in tables_of(source).splits:
                opened = open_clip_table(path, source)
                listed += absolute_paths(opened.table.rows["path"], opened.files[0]).tolist()
                tables += opened.files
        except (NoSingleTable, MissingColumns):
            # A resumed search may have stored the options that make sense of it. If not, reading it says what is wrong.
            pass
    if (speakers := source.request.speakers.get(name)) and speakers.expanduser().is_file():
        tables.append(resolved(speakers))
    files = {os.path.normpath(file) for file in set(listed) if Path(file).is_file()}
    return sorted(files - set(map(str, tables))), tables
