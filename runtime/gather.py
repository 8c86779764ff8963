"""Gathers the package `speaker_runtime` from the platform's own source.

It is `speaker_platform.runtime` with every module that this imports. They are put under the runtime's own name, so
that the runtime and the platform own no file in common, and any two releases of them can be installed together.
"""

import ast
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
SOURCE_ROOTS = {"speaker_platform": REPOSITORY / "platform", "speaker_trainers": REPOSITORY / "trainers"}
FIRST_MODULE = "speaker_platform.runtime.command"
# The first that fits.
NEW_NAMES = {
    "speaker_platform.runtime": "speaker_runtime",
    "speaker_platform": "speaker_runtime._platform",
    "speaker_trainers": "speaker_runtime._trainers",
}
_OLD_NAME = "|".join(map(re.escape, NEW_NAMES))


def gather(folder: Path) -> Path:
    """Writes the package into `folder`, and returns its path."""
    for module, source in needed_modules().items():
        place = folder.joinpath(*_renamed(module).split("."))
        file = place / "__init__.py" if source.name == "__init__.py" else place.with_suffix(".py")
        file.parent.mkdir(parents=True, exist_ok=True)
        text = re.sub(r"(?m)^( *from )(\S+)", lambda found: found[1] + _renamed(found[2]), source.read_text("utf-8"))
        file.write_text(text, "utf-8")
    package = folder / "speaker_runtime"
    (package / "py.typed").touch()
    shutil.copy(REPOSITORY / "LICENSE", package)
    return package


def needed_modules() -> dict[str, Path]:
    """By name, the file of each module that the runtime's command can reach."""
    found: dict[str, Path] = {}
    waiting = [FIRST_MODULE]
    while waiting:
        module = waiting.pop()
        if module not in found and (source := _source_of(module)):
            found[module] = source
            waiting += [module.rpartition(".")[0], *_imported(ast.parse(source.read_bytes()))]
    return found


def _source_of(module: str) -> Path | None:
    """None for another project's module, and for a name that is no module."""
    parts = module.split(".")
    if parts[0] not in SOURCE_ROOTS:
        return None
    place = SOURCE_ROOTS[parts[0]].joinpath(*parts)
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.exists()), None)


def _imported(tree: ast.AST) -> Iterator[str]:
    """Also within functions. What follows `import` in `from ... import` may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            for each in node.names:
                if re.match(_OLD_NAME, each.name):
                    raise ValueError(f"`import {each.name}` cannot be renamed for the runtime: use `from ... import`")


def _renamed(module: str) -> str:
    return re.sub(rf"^({_OLD_NAME})\b", lambda found: NEW_NAMES[found[0]], module)
