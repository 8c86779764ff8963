"""Finding a space by name or path, and loading it checked."""

from collections.abc import Sequence
from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.spaces.checks import check_space
from speaker_platform.spaces.document import EXTENDS, Problems, read_document, unknown
from speaker_platform.spaces.parsing import parse_space
from speaker_platform.spaces.space import EACH_TASK, Space, flatten

_FOLDER = Path(__file__).parents[1] / "search_spaces"
_BASE_FOLLOWS = "--- # extended:"
_UNSET = "not set"
_LARGEST_FILE = 1_000_000


def built_in_spaces() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}


def space_for(corpus: str, asked: str | None) -> str:
    """A built-in space may have a variant for one corpus."""
    own = f"{asked}-{corpus}" if asked else corpus
    if own in built_in_spaces():
        return own
    return asked or "default"


def read_space(name_or_path: str) -> str:
    """The text of a built-in space or a file, followed by any that it extends, so that it stands alone when stored."""
    text, problems = _read_text(name_or_path), Problems(name_or_path)
    document = read_document(text, problems)
    if (base := document.get(EXTENDS)) is None or _BASE_FOLLOWS in text:
        return text
    if not isinstance(base, str) or base not in built_in_spaces():
        problems.add(document.lines[EXTENDS], [EXTENDS], unknown("built-in space", str(base), built_in_spaces()))
        problems.raise_any()
    return f"{text.rstrip()}\n{_BASE_FOLLOWS} {base}\n{read_space(base)}"


def _read_text(name_or_path: str) -> str:
    path = built_in_spaces().get(name_or_path) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise PlatformError(f"{name_or_path} is neither a file nor a built-in space ({', '.join(built_in_spaces())})")
    if path.stat().st_size > _LARGEST_FILE:
        raise PlatformError(f"{path} is larger than 1 MB, too large for a search space")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PlatformError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def load_space(source: str, text: str, tasks: Sequence[str] | None = None, *, is_stored: bool = False) -> Space:
    """Raises with every mistake at once. `tasks` are checked if given, else those that the space names.

    The space of an existing search `is_stored`. It must open even if a new search could not use it.
    """
    problems = Problems(source)
    space = parse_space(text, problems)
    named = [task for task in space.named_tasks() if task != EACH_TASK]
    check_space(space, list(dict.fromkeys([*(tasks or ["age", "gender"]), *named])), problems, is_new=not is_stored)
    problems.raise_any()
    return space


def space_differences(text: str, other: str) -> dict[str, tuple[object, object]]:
    """By dotted path. Comments, layout and the order of keys do not count."""
    old, new = (flatten(read_document(each, Problems(""))) for each in (text, other))
    paths = (path for path in {**new, **old} if old.get(path, _UNSET) != new.get(path, _UNSET))
    return {".".join(path): (old.get(path, _UNSET), new.get(path, _UNSET)) for path in paths}
