"""Finds a version whose files were replaced. Under release 0.1.0, a home and its copy wrote to one folder."""

import json
from pathlib import Path
from typing import Any

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE


def refuse_if_overwritten(version: Any, ensemble_folder: Path, home: Home) -> None:
    """The journal, if this home has it, holds the calibration that only this model has."""
    # A later version's folder is named after its `choice`, so no other model is ever written there.
    if "choice" in version.tags or not {"model_id", "search"} <= version.tags.keys():
        return
    search_id, _, model = version.tags["model_id"].partition("/")
    try:
        chosen = _chosen(SearchFolder.existing(home, version.tags["search"]), search_id, model)
        stored = json.loads((ensemble_folder / ENSEMBLE_FILE).read_bytes())["calibration"]
    except (PlatformError, OSError, ValueError, KeyError):
        return
    if chosen and chosen["calibration"] != stored:
        uri = f"models:/{version.name}/{version.version}"
        raise PlatformError(
            f"{uri} is not the model that was scored: a search in a copy of this home overwrote its files. Remove it "
            f"with `platform delete {uri} --with-champion`, then run the search {version.tags['search']} again."
        )


def _chosen(folder: SearchFolder, search_id: str, model: str) -> dict[str, Any] | None:
    """Parses few lines, since a long journal takes seconds to read whole."""
    with folder.journal.open("rb") as lines:
        if json.loads(next(lines, b""))["id"] != search_id:
            return None
        found = (json.loads(line) for line in lines if b'"event":"chosen"' in line)
        return next((event for event in found if event["model"] == model), None)
