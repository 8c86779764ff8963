"""Runs a user's Python files, and says where in them something went wrong.

Each part is imported as a package of its own, so two parts or two models may each have a `layers.py`, and neither
hides an installed module from the rest of the process.
"""

import builtins
import hashlib
import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import Any

from speaker_trainers.config.references import file_of, function_of
from speaker_trainers.errors import UserPartError, first_line
from speaker_trainers.parts.files import find_part
from speaker_trainers.parts.sources import DATA_FILES, Part, digest_of_text

# By the package's name.
_packages: dict[str, "_Package"] = {}
_importing = threading.RLock()


def user_function(reference: str) -> Callable[..., Any]:
    """The function or class that `FILE.py:NAME` names. The file is run once in each process."""
    part, root = find_part(reference)
    if not part.is_code:
        # Consent is asked only for parts that are code.
        raise UserPartError(f"{reference} stands for {part.entry}, which is not a Python file")
    # Another copy of the same part gets another package, since the first one's folder may be gone by now.
    name = f"_user_part_{digest_of_text(f'{part.key} {root}')[:16]}"
    with _importing, blaming_user(reference):
        if name not in _packages:
            _packages[name] = _Package(name, part, root)
        module = _packages[name].entry_module()
    function = getattr(module, function_of(reference), None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise UserPartError(
            f"{file_of(reference)} has no function {function_of(reference)}; it defines {', '.join(defined) or 'none'}"
        )
    return function


@contextmanager
def blaming_user(reference: str) -> Iterator[None]:
    """Turns any error into a `UserPartError` that names the innermost line of the user's code that it passed."""
    try:
        yield
    except (UserPartError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UserPartError(f"{place_of_error(error) or reference}: {describe_error(error)}") from error


def place_of_error(error: BaseException) -> str | None:
    """`FILE:LINE` of the user's code, or None if the error did not pass through any."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 1))
    return next(filter(None, (place_in_users_code(*frame) for frame in reversed(frames))), None)


def place_of_definition(function: Callable[..., Any]) -> str | None:
    """`FILE:LINE` where the user's code defines a function, or a class's `__init__`."""
    defined = function.__init__ if inspect.isclass(function) else function
    code = getattr(inspect.unwrap(defined), "__code__", None)
    return place_in_users_code(code.co_filename, code.co_firstlineno) if code else None


def place_in_users_code(filename: str, line: int) -> str | None:
    for package in list(_packages.values()):
        if name := package.names_by_path.get(filename):
            return f"{name}:{line}"
    return None


def describe_error(error: BaseException) -> str:
    """Its kind and the first line of its message."""
    message = error.msg if isinstance(error, SyntaxError) else first_line(error)
    if isinstance(error, FileNotFoundError):
        message += f". List the files that your code reads in {DATA_FILES}, and open them from Path(__file__).parent"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class _Package:
    """One part as a package, and the finder of its modules for Python's import system."""

    def __init__(self, name: str, part: Part, root: Path) -> None:
        self.name, self.part = name, part
        self.names_by_path = {str(root.absolute() / file): file for file in part.files}
        self._entry_path = root.absolute() / part.entry
        # As for a script, the modules beside the named file come first. Those beside the space follow.
        self._own_modules: set[str] = set()
        for folder in (PurePosixPath(part.entry).parent, PurePosixPath()):
            files = (PurePosixPath(file) for file in part.files if file.endswith(".py"))
            inside = (file.relative_to(folder) for file in files if file.is_relative_to(folder))
            self._own_modules.update(file.parts[0].removesuffix(".py") for file in inside)
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(self._entry_path.parent), str(root.absolute())]
        sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.meta_path.insert(0, self)

    @property
    def _entry_name(self) -> str:
        return f"{self.name}.{self._entry_path.stem.replace('.', '_')}"

    def entry_module(self) -> ModuleType:
        return importlib.import_module(self._entry_name)

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(f"{self.name}."):
            return None
        if fullname == self._entry_name:
            spec = importlib.util.spec_from_file_location(fullname, self._entry_path)
        else:
            spec = PathFinder.find_spec(fullname, path)
        if spec is None or (spec.origin and spec.origin not in self.names_by_path):
            raise ModuleNotFoundError(f"No module named {fullname.removeprefix(f'{self.name}.')!r}", name=fullname)
        if spec.origin:
            spec.loader = _Loader(fullname, spec.origin, self)
        return spec

    def import_own_first(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        """Stands in for `__import__` in the part's modules, where `import layers` means `from . import layers`."""
        if level == 0 and name.partition(".")[0] in self._own_modules:
            globals, level = {"__package__": self.name}, 1
        return builtins.__import__(name, globals, locals, fromlist, level)


class _Loader(SourceFileLoader):
    """Runs exactly the text that the part was identified by. Compiled files are neither read nor written."""

    def __init__(self, fullname: str, path: str, package: _Package) -> None:
        super().__init__(fullname, path)
        self._package = package

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        if hashlib.sha256(source).hexdigest() != self._package.part.files[self._package.names_by_path[self.path]]:
            raise UserPartError(f"{self.path} has changed since it was first read")
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._package.import_own_first}
        super().exec_module(module)
