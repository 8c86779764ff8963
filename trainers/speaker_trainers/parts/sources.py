"""Finds everything that belongs to a user's file, and identifies it by content. None of it is run."""

import ast
import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, field_validator

from speaker_trainers.config.references import is_onnx
from speaker_trainers.errors import UserPartError

# A list of this name at the top of a user's module names the other files that its code reads.
DATA_FILES = "DATA_FILES"


class Part(BaseModel):
    """A file that a config names, with the modules that it imports from beside it and the data that it reads."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The named file. All paths are relative to the part's root folder.
    entry: str
    # The SHA-256 of each file, the named one included.
    files: dict[str, str]
    # The top-level names that its code imports from anywhere else.
    imports: list[str] = []

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        if any(PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a path leads out of the part's folder")
        return files

    @property
    def is_code(self) -> bool:
        return not is_onnx(self.entry)

    @property
    def content_digest(self) -> str:
        """The same wherever the files lie and whatever they are called."""
        return digest_of_text(" ".join([self.files[self.entry], *sorted(self.files.values())]))

    @property
    def key(self) -> str:
        """Names the folder that holds a copy. It changes with any file's name or content."""
        return digest_of_text(repr((self.entry, sorted(self.files.items()))))[:32]


def digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_part(name: str, folder: Path) -> tuple[Part, Path]:
    """The part that `name` stands for in a space that lies in `folder`, and the root of its files."""
    folder = _normalized(folder)
    entry = _normalized(folder / Path(name).expanduser())
    if not entry.is_file():
        raise UserPartError(f"there is no file {entry}")
    root = folder if entry.is_relative_to(folder) else entry.parent
    try:
        paths, imports = (_onnx_files(entry), set()) if is_onnx(name) else _python_files(entry, root)
        files = {path.relative_to(root).as_posix(): digest_of_file(path) for path in sorted(paths)}
    except OSError as error:
        raise UserPartError(f"{error.filename} cannot be read: {error.strerror}") from error
    return Part(entry=entry.relative_to(root).as_posix(), files=files, imports=sorted(imports)), root


def _normalized(path: Path) -> Path:
    """Links are not followed: a file's neighbours are those of the place where the user named it."""
    return Path(os.path.normpath(path.absolute()))


def _onnx_files(entry: Path) -> set[Path]:
    """An exporter may put the weights in a second file, such as `net.onnx.data`, which the first one names."""
    beside = [path for path in entry.parent.iterdir() if path.name.startswith(entry.stem) and path != entry]
    content = entry.read_bytes() if beside else b""
    return {entry, *(path for path in beside if path.is_file() and os.fsencode(path.name) in content)}


def _python_files(entry: Path, root: Path) -> tuple[set[Path], set[str]]:
    """The files that the entry needs, and the top-level names of the other modules that they import."""
    modules, pending = {entry}, [entry]
    data: set[Path] = set()
    outside: set[str] = set()
    while pending:
        path = pending.pop()
        tree = _parse(path, root)
        data.update(_data_files(tree, path, root))
        for level, names in _imports(tree):
            folders = path.parents[level - 1 : level] if level else (entry.parent, root)
            found = {file for name in names for file in _module_files(name, folders) if file.is_relative_to(root)}
            if not found and not level:
                outside.add(names[0].partition(".")[0])
            pending += found - modules
            modules |= found
    return modules | data, outside


def _parse(path: Path, root: Path) -> ast.Module:
    try:
        # Python warns of the same things again when the file is run.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        line, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise UserPartError(f"{path.relative_to(root)}:{line}: {type(error).__name__}: {reason}") from error


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """For each import, its number of leading dots and the dotted names that may be modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, [alias.name]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.level, [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.ImportFrom):
            yield node.level, [alias.name for alias in node.names]


def _module_files(dotted_name: str, folders: Sequence[Path]) -> list[Path]:
    """The files that importing this name runs, from the first folder that has any."""
    steps = dotted_name.split(".")
    for folder in folders:
        places = (folder.joinpath(*steps[:count]) for count in range(1, len(steps) + 1))
        candidates = (file for place in places for file in (place / "__init__.py", Path(f"{place}.py")))
        if files := [file for file in candidates if file.is_file()]:
            return files
    return []


def _data_files(tree: ast.Module, path: Path, root: Path) -> Iterator[Path]:
    for node in tree.body:
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            continue
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if DATA_FILES not in map(ast.unparse, targets):
            continue
        place = f"{path.relative_to(root)}:{node.lineno}: {DATA_FILES}"
        if not isinstance(node.value, ast.List | ast.Tuple):
            raise UserPartError(f'{place} must be a list of file names, such as ["filters.npy"]')
        for item in node.value.elts:
            name = item.value if isinstance(item, ast.Constant) else None
            file = _normalized(path.parent / str(name))
            if not (isinstance(name, str) and file.is_file() and file.is_relative_to(root)):
                raise UserPartError(f"{place}: {ast.unparse(item)} is not the name of a file in {root}")
            yield file
