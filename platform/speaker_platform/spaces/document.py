"""A space's YAML with the line of each key, and the mistakes found in it, which are reported together."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import yaml

from speaker_platform.errors import PlatformError
from speaker_platform.spaces.distributions import DISTRIBUTIONS
from speaker_trainers.errors import first_line

EXTENDS = "extends"
_MOST_VALUES = 20_000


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
        if not self._found:
            return
        count = f"{len(self._found)} mistakes" if len(self._found) > 1 else "a mistake"
        lines = [f"the search space has {count}"]
        for line, path, message in sorted(self._found):
            field = f"{path}: " if path else ""
            lines.append(f"  {self.source}:{line}: {field}{message}")
        raise PlatformError("\n".join(lines))


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the closest one if any is close."""
    known = list(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"unknown {kind}; " + (f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}")


class Block(dict[str, Any]):
    """A YAML mapping that knows the line of each key."""

    lines: dict[str, int]


class _Loader(yaml.SafeLoader):
    problems: Problems


def _construct_block(loader: _Loader, node: yaml.MappingNode) -> Block:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be a plain name", problem_mark=key.start_mark)
        if key.value in seen:
            loader.problems.add(key.start_mark.line + 1, [key.value], "given twice")
        seen.add(key.value)
    loader.flatten_mapping(node)
    block = Block({key.value: loader.construct_object(value, deep=True) for key, value in node.value})
    block.lines = {key.value: key.start_mark.line + 1 for key, _ in node.value}
    return block


_Loader.add_constructor("tag:yaml.org,2002:map", _construct_block)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)


def read_document(text: str, problems: Problems) -> Block:
    """Parses a space's YAML, or raises. Where the text holds several documents, each extends the next."""
    documents = []
    try:
        loader = _Loader(text)
        loader.problems = problems
        while loader.check_data():
            documents.append(loader.get_data())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problems.add(line, [], "not valid YAML: " + ", ".join(filter(None, [error.context, error.problem])))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        problems.add(1, [], f"not valid YAML: {first_line(error)}")
    else:
        documents = [each for each in documents if each is not None]
        if not documents or not all(isinstance(each, Block) for each in documents):
            problems.add(1, [], "a space is a mapping of sections, such as `model: {backbone: cnn}`")
        elif any(count > _MOST_VALUES for count, _ in enumerate(_walk(documents))):
            problems.add(1, [], f"more than {_MOST_VALUES:,} values")
        else:
            return reduce(_laid_over, documents)
    problems.raise_any()
    raise AssertionError


def _laid_over(top: Block, base: Block) -> Block:
    """Mappings merge, a value or distribution replaces, and null removes."""
    merged = Block(base)
    merged.lines = base.lines | top.lines
    for key, value in top.items():
        if value is None and key in base:
            del merged[key]
        elif all(isinstance(each, Block) and each.keys().isdisjoint(DISTRIBUTIONS) for each in (value, base.get(key))):
            merged[key] = _laid_over(value, base[key])
        else:
            merged[key] = value
    return merged


def _walk(documents: list[Block]) -> Iterator[Any]:
    pending: list[Any] = list(documents)
    while pending:
        value = pending.pop()
        yield value
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)


def line_of(document: Any, path: tuple[int | str, ...], line: int) -> int:
    """The line of the deepest key of `path` that exists, or `line` if none does."""
    for step in path:
        if isinstance(document, Block) and step in document:
            line, document = document.lines[str(step)], document[str(step)]
        elif isinstance(document, list) and isinstance(step, int):
            document = document[step]
    return line
