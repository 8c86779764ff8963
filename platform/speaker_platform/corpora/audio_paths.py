"""From the paths that a table lists to the files on this machine."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

# A folder with this file mirrors another machine's disk, as the uploads on a cluster's head do.
MIRROR_MARKER = ".mirrors-another-machine"
# SpeechBrain leaves the corpus's folder open, as {data_root} in JSON and $data_root in CSV.
_PLACEHOLDER = r"^(\{\w+\}|\$\{?\w+\}?)/+"
_UNTIDY = r"//|/\.\.?(?:/|$)|/$"
_SAMPLE = 50


def absolute_paths(paths: pd.Series, listed_in: Path) -> pd.Series:
    """Relative paths start from the list's folder, a folder above it or the working directory: where most are found."""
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
