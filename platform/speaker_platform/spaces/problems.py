"""Collects the mistakes in one space, to report them together."""

import difflib
from collections.abc import Iterable

from speaker_platform.errors import PlatformError


class Problems:
    """The mistakes found so far, each with its line and field. True if there are any."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._found: set[tuple[int, str, str]] = set()

    def add(self, line: int, path: Iterable[object], message: str) -> None:
        self._found.add((line, ".".join(map(str, path)), message))

    def __bool__(self) -> bool:
        return bool(self._found)

    def raise_any(self) -> None:
        if self._found:
            count = f"{len(self._found)} mistakes" if len(self._found) > 1 else "a mistake"
            lines = [
                f"  {self.source}:{line}: {path + ': ' if path else ''}{message}"
                for line, path, message in sorted(self._found)
            ]
            raise PlatformError("\n".join([f"the search space has {count}", *lines]))


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"unknown {kind}; " + (f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}")
