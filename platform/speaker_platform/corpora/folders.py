"""Finding a corpus's files: in its folders, however an archive nested them, and from the paths that a table lists."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.corpora.text import counted, printable, some
from speaker_platform.errors import PlatformError
from speaker_trainers.audio.decoding import is_decodable

if TYPE_CHECKING:
    # Predicting from a folder does without it.
    import pandas as pd

# Those that corpora are published with.
_USUAL_ENDINGS = (".wav", ".sph", ".flac", ".mp3", ".ogg", ".opus", ".m4a")
# A file with one of these is meant as audio, so if it cannot be decoded that is reported.
AUDIO_ENDINGS = (
    *_USUAL_ENDINGS,
    *(".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".awb", ".caf", ".gsm", ".m4b", ".mka", ".mp2"),
    *(".mpga", ".nist", ".oga", ".rf64", ".shn", ".spx", ".w64", ".wave", ".weba", ".wma", ".wv", ".wv1", ".wv2"),
    *(".3ga", ".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".webm", ".wmv"),
)
_STRAY = re.compile(r"\.|~\$|(__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|lost\+found)$")
_LABEL_FILE_DEPTH = 4

# A folder with this file mirrors another machine's disk, as the uploads on a cluster's head do.
MIRROR_MARKER = ".mirrors-another-machine"
# SpeechBrain leaves the corpus's folder open, as {data_root} in JSON and $data_root in CSV.
_PLACEHOLDER = r"^(\{\w+\}|\$\{?\w+\}?)/+"
_UNTIDY = r"//|/\.\.?(?:/|$)|/$"
_SAMPLE = 50


def files_by_depth(root: Path) -> Iterator[list[str]]:
    """The files in `root`, then those one folder down, and so on. Linked folders are visited once."""
    folders, seen = [str(root)], set()
    while folders:
        entries: list[os.DirEntry[str]] = []
        for folder in folders:
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                with os.scandir(folder) as listing:
                    entries += [entry for entry in listing if not _STRAY.match(entry.name)]
        folders = sorted(entry.path for entry in entries if entry.is_dir())
        yield sorted(entry.path for entry in entries if not entry.is_dir())


def audio_files(folder: Path) -> tuple[list[str], list[str]]:
    """The audio files in a folder and below it, known by their ending or else by content, and the other files."""
    audio: list[str] = []
    others: list[str] = []
    for file in sorted(file for level in files_by_depth(folder) for file in level):
        if file.lower().endswith(AUDIO_ENDINGS) or _holds_audio(Path(file)):
            audio.append(file)
        else:
            others.append(file)
    return audio, others


def _holds_audio(file: Path) -> bool:
    try:
        # Opening a pipe or a device could wait for ever.
        return file.is_file() and is_decodable(file)
    except OSError:
        return False


def describe_passed_over(files: Sequence[str]) -> str:
    endings = Counter(Path(file).suffix.lower() or "with no ending" for file in files)
    kinds = some((f"{count:,} {ending}" for ending, count in endings.most_common()), 5)
    return f"Passed over {counted(len(files), 'file')} in which no audio was recognized: {kinds}."


def find_files(root: Path, pattern: str, depth: int = _LABEL_FILE_DEPTH) -> list[Path]:
    """The files nearest to `root` whose whole name matches a regular expression, in any letter case."""
    name = re.compile(rf"/({pattern})$", re.IGNORECASE)
    for _, files in zip(range(depth + 1), files_by_depth(root), strict=False):
        if found := [Path(file) for file in files if name.search(file)]:
            return found
    return []


def find_file(root: Path, name: str, depth: int = _LABEL_FILE_DEPTH) -> Path | None:
    found = find_files(root, re.escape(name), depth)
    if len(found) > 1 and len({file.read_bytes() for file in found}) > 1:
        raise PlatformError(f"{root} holds more than one {name}: {some(found)}. Point --data at one corpus.")
    return found[0] if found else None


def require_file(root: Path, name: str) -> Path:
    if found := find_file(root, name):
        return found
    raise PlatformError(f"{root}: no {name} here or in the folders below. Point --data at the unpacked corpus.")


def find_audio(root: Path, pattern: str, example: str) -> pd.DataFrame:
    """A row for each audio file whose path ends in `pattern` plus its endings: `path` and the named groups.

    Of files that match alike, as SA1.WAV and its converted copy SA1.WAV.wav do, the first is taken. One with a usual
    ending goes before the others, such as the video that it was taken from.
    """
    import pandas as pd

    name = re.compile(rf"/{pattern}(\.\w+)+$", re.IGNORECASE)
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    files = [file for level in files_by_depth(root) for file in level if file.lower().endswith(AUDIO_ENDINGS)]
    for file in sorted(files, key=lambda file: not file.lower().endswith(_USUAL_ENDINGS)):
        if match := name.search(file):
            if re.search(r"[\udc80-\udcff]", file):
                raise PlatformError(f"{printable(file)}: the name is not UTF-8. Rename it.")
            groups = match.groupdict(default="")
            rows.setdefault(tuple(part.lower() for part in groups.values()), {"path": file, **groups})
    if not rows:
        raise PlatformError(f"{root}: no audio files laid out like {example}. Is the corpus unpacked there?")
    return pd.DataFrame(list(rows.values()))


def absolute_paths(paths: pd.Series, listed_in: Path) -> pd.Series:
    """Relative paths start from the list's folder, a folder above it or the working directory: where most are found."""
    import pandas as pd

    paths = paths.str.replace("\\", "/", regex=False).str.replace(_PLACEHOLDER, "", regex=True)
    paths = paths.str.replace(r"^file://", "", regex=True)
    above = list(listed_in.parents)
    in_home = paths.str.startswith("~/")
    absolute = paths.str.startswith("/")
    relative = ~in_home & ~absolute & (paths != "")
    resolved = [
        _from_likeliest(paths[relative], [*above[:4], Path.cwd(), *above[4:]]),
        _from_likeliest(paths[in_home].str.removeprefix("~/"), [Path.home(), *above]),
        _in_mirror(paths[absolute], above),
        paths[paths == ""],
    ]
    return pd.concat(resolved).reindex(paths.index)


def _from_likeliest(paths: pd.Series, bases: Sequence[Path]) -> pd.Series:
    # Sorted, so that the order of the rows does not decide.
    sample = paths.sort_values()[:: len(paths) // _SAMPLE + 1].tolist()
    base = max(bases, key=lambda base: sum(_exists(f"{base}/{path}") for path in sample))
    joined = f"{str(base).rstrip('/')}/" + paths
    untidy = joined.str.contains(_UNTIDY)
    return joined.mask(untidy, joined[untidy].map(os.path.normpath))


def _in_mirror(paths: pd.Series, above: Sequence[Path]) -> pd.Series:
    """A file that was not sent may still be there, on storage that this machine mounts."""
    mirror = next((folder for folder in above if _exists(f"{folder}/{MIRROR_MARKER}")), None)
    if mirror is None or paths.empty:
        return paths
    mirrored = str(mirror) + paths.map(os.path.normpath)
    return mirrored.where(mirrored.map(_exists), paths)


def _exists(path: str) -> bool:
    return "\0" not in path and os.access(path, os.F_OK)
