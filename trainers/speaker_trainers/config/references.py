"""How a config names a file of the user's: `my_net.py:build` for a function, `encoder.onnx` for a network."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

# The fields that may hold references, as (section, field).
REFERENCE_FIELDS = (("model", "backbone"), ("features", "kind"), ("features", "encoder"))
_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>[^\W\d]\w*)")


def is_function(text: str) -> bool:
    """Whether the text has the form `FILE.py:NAME`."""
    return _FUNCTION.fullmatch(text) is not None


def is_onnx(text: str) -> bool:
    return text.lower().endswith(".onnx")


def file_of(reference: str) -> str:
    """The path in a reference, as the user wrote it."""
    found = _FUNCTION.fullmatch(reference)
    return found["file"] if found else reference


def function_of(reference: str) -> str:
    """The function's name in a reference, or nothing if it names a whole file."""
    found = _FUNCTION.fullmatch(reference)
    return found["name"] if found else ""


def references_in_field(path: tuple[str, ...], value: object) -> list[str]:
    """The references in the value of one field, which need not be valid."""
    if path not in REFERENCE_FIELDS or not isinstance(value, str):
        return []
    texts = value.split("+") if path == ("features", "kind") else [value]
    return [text for text in texts if is_function(text) or is_onnx(text)]


def references_in(config: Mapping[str, Any]) -> Iterator[str]:
    """The references in a dumped trial config."""
    for section, field in REFERENCE_FIELDS:
        yield from references_in_field((section, field), config.get(section, {}).get(field))
