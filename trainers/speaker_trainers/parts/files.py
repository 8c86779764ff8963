"""The users' files of one search or model: where they lie, how they are copied, and which are in use."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from speaker_trainers.config.references import file_of, function_of
from speaker_trainers.errors import UserPartError, first_line
from speaker_trainers.parts.sources import Part, digest_of_file, digest_of_text, read_part

# In a search's folder and in a model's.
PARTS_FOLDER = "parts"
LIST_FILE = "parts.json"
_in_use: ContextVar["UserFiles | None"] = ContextVar("user_files", default=None)


@dataclass(frozen=True)
class UserFiles:
    """What the paths in a config's references stand for. Each part is fixed by its content, and lies on this machine.

    A saved copy is a folder with `parts.json` and one folder for each part, named after its key.
    """

    # Both by the path as the space gives it.
    parts: Mapping[str, Part] = field(default_factory=dict)
    roots: Mapping[str, Path] = field(default_factory=dict)
    # Where the folders of pretrained weights that the space names were found. They are too large to copy.
    weight_folders: Mapping[str, str] = field(default_factory=dict)

    _of_process: ClassVar["UserFiles | None"] = None

    def __bool__(self) -> bool:
        return bool(self.parts or self.weight_folders)

    @classmethod
    def load(cls, folder: Path) -> "UserFiles":
        """A saved copy, or no files if there is none."""
        if not (folder / LIST_FILE).exists():
            return cls()
        try:
            listed = json.loads((folder / LIST_FILE).read_bytes())
            parts = {name: Part.model_validate(part) for name, part in listed["parts"].items()}
            return cls(parts, {name: folder / part.key for name, part in parts.items()}, listed["weight_folders"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserPartError(f"{folder / LIST_FILE} is damaged: {first_line(error)}") from error

    def save(self, folder: Path) -> "UserFiles":
        """Makes a copy that `load` reads, and returns it. The list is written last."""
        copy = self.copy_to(folder)
        with _replacing(folder / LIST_FILE) as partial:
            partial.write_text(self.listing())
        return copy

    def listing(self) -> str:
        """The text of `parts.json`."""
        parts = {name: part.model_dump() for name, part in self.parts.items()}
        return json.dumps({"parts": parts, "weight_folders": dict(self.weight_folders)}, indent=1)

    def sources(self) -> dict[str, Path]:
        """Where each file lies now, by the path that it has in a saved copy."""
        return {
            f"{part.key}/{file}": self.roots[name] / file for name, part in self.parts.items() for file in part.files
        }

    def copy_to(self, folder: Path, copy_file: Callable[[Path, Path], object] = shutil.copyfile) -> "UserFiles":
        """The same parts in that folder. A file that is already there, and whole, is not copied again."""
        for name, part in self.parts.items():
            for file, expected in part.files.items():
                source, target = self.roots[name] / file, folder / part.key / file
                if target.is_file() and digest_of_file(target) == expected:
                    continue
                with _replacing(target) as partial:
                    copy_file(source, partial)
                    if digest_of_file(partial) != expected:
                        raise UserPartError(f"{source} has changed since it was first read")
        return replace(self, roots={name: folder / part.key for name, part in self.parts.items()})

    def verify(self) -> None:
        """Raises unless every file still has the content that identifies it."""
        for name, part in self.parts.items():
            for file, expected in part.files.items():
                path = self.roots[name] / file
                if not path.is_file() or digest_of_file(path) != expected:
                    raise UserPartError(f"{path} is missing or has been changed")

    def find(self, reference: str) -> tuple[Part, Path]:
        """The part and its root folder."""
        name = file_of(reference)
        if name not in self.parts:
            raise UserPartError(f"{name} is not among the files that are stored with this search or model")
        return self.parts[name], self.roots[name]

    def use_in_process(self) -> None:
        """For a process that serves one search: references mean these files in every thread, from now on."""
        UserFiles._of_process = self

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """References mean these files in this thread, whatever the process uses."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)


def files_in_use() -> UserFiles | None:
    of_thread = _in_use.get()
    return UserFiles._of_process if of_thread is None else of_thread


def find_part(reference: str) -> tuple[Part, Path]:
    """The part and its root folder. With no files in use, the reference is a path from the working directory."""
    files = files_in_use()
    return read_part(file_of(reference), Path.cwd()) if files is None else files.find(reference)


def files_of(references: Iterable[str]) -> UserFiles:
    """Just the parts that these references stand for."""
    parts, roots = {}, {}
    for reference in references:
        parts[file_of(reference)], roots[file_of(reference)] = find_part(reference)
    return UserFiles(parts, roots)


def user_path(reference: str) -> Path:
    """Where the file that the reference names lies on this machine."""
    part, root = find_part(reference)
    return root / part.entry


def user_digest(reference: str) -> str:
    """Identifies what the reference stands for by its content, for keys of the cache."""
    part, _ = find_part(reference)
    return digest_of_text(f"{part.content_digest}:{function_of(reference)}")[:32]


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the path's place once it is whole. Several processes may do this at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
