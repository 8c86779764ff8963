"""The user's own files that a space names. Their paths are relative to the space's file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from speaker_platform.spaces.distributions import Choice, Fixed
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.space import FieldPath, Space
from speaker_trainers.config.references import file_of, is_onnx, references_in_field
from speaker_trainers.parts import UserFiles, UserPartError
from speaker_trainers.parts.files import files_of
from speaker_trainers.parts.sources import read_part

_WEIGHT_FIELDS = (("features", "encoder"), ("model", "weights"))


def references(space: Space) -> dict[str, tuple[FieldPath, int]]:
    """Each reference to a user's file, with the field and the line that first give it."""
    found: dict[str, tuple[FieldPath, int]] = {}
    for path, value, line in _values(space):
        for reference in references_in_field(path, value):
            found.setdefault(reference, (path, line))
    return found


def sent_with(space_file: Path) -> Path:
    """Where a cluster's head has the files that came with a space. They may have lain anywhere on the laptop."""
    return space_file.with_name(f"{space_file.name}.parts")


def find_user_files(space: Space, *, skip_missing: bool = False) -> UserFiles:
    """The files as they are now. Raises with every one that is missing or cannot be parsed."""
    space_file = Path(space.source).expanduser().absolute()
    sent, problems = UserFiles.load(sent_with(space_file)), Problems(space.source)
    parts, roots = {}, {}
    for reference, (path, line) in references(space).items():
        name = file_of(reference)
        if name in sent.parts:
            parts[name], roots[name] = sent.find(name)
        elif not skip_missing or (space_file.parent / Path(name).expanduser()).is_file():
            try:
                parts[name], roots[name] = read_part(name, space_file.parent)
            except UserPartError as error:
                problems.add(line, path, str(error))
    problems.raise_any()
    return UserFiles(parts, roots, {**sent.weight_folders, **_weight_folders(space, space_file.parent)})


def needed_by(space: Space, files: UserFiles) -> UserFiles:
    """Those of another search's files that this space names."""
    with files.in_use():
        return replace(files_of(references(space)), weight_folders=files.weight_folders)


def _weight_folders(space: Space, beside: Path) -> dict[str, str]:
    """A relative folder of pretrained weights is looked for in the working directory, and then beside the space."""
    names = (value for path, value, _ in _values(space) if path in _WEIGHT_FIELDS and isinstance(value, str))
    return {
        name: str((beside / name).resolve())
        for name in names
        if name and not is_onnx(name) and not Path(name).is_dir() and (beside / name).is_dir()
    }


def _values(space: Space) -> Iterator[tuple[FieldPath, object, int]]:
    for path, field in space.walk():
        if isinstance(field, Fixed):
            yield path, field.value, field.line
        elif isinstance(field, Choice):
            yield from ((path, value, field.line) for value in field.values)
