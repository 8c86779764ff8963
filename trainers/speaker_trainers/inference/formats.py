"""The version of the stored model format, and reading a file that states one."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

# Of `model.json` and `ensemble.json` alike.
MODEL_FORMAT = 2
Stored = TypeVar("Stored", bound=BaseModel)


class UnreadableModel(Exception):
    """A model's folder or file is damaged, or was written in a newer format than this release reads."""


def read_versioned(kind: type[Stored], path: Path) -> Stored:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > MODEL_FORMAT:
            raise UnreadableModel(f"{path} has model format {content['format']}, from a newer release: upgrade")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableModel(f"{path} is damaged: {error}") from error
