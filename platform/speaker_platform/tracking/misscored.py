"""Finds models with a wrong score. Format 1 scored `normalize: speaker` on all of a speaker's clips together."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException

from speaker_platform.tracking.fetching import INSIDE_PACKAGE, local_copy
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.description import DESCRIPTION_FILE, ModelDescription
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE, Ensemble
from speaker_trainers.inference.formats import UnreadableModel

_WARNING = (
    "This model's scores do not hold for single files: release 0.1.0 scored `normalize: speaker` on all of a "
    "speaker's clips together. Search again under a new name."
)


def score_warning(ensemble_folder: Path) -> str:
    """Empty if there is nothing to say."""
    return _WARNING if _is_misscored(lambda file: ensemble_folder / file) else ""


def is_misscored(store: Store, client: MlflowClient, version: Any) -> bool:
    """False if its files cannot be read. No weights are downloaded."""
    # Only format 1 lacks this tag.
    if "choice" in version.tags:
        return False
    try:
        source = client.get_model_version_download_uri(version.name, version.version)
        with ExitStack() as downloads:
            return _is_misscored(lambda file: local_copy(f"{source}/{INSIDE_PACKAGE / file}", store, downloads))
    except (MlflowException, UnreadableModel, OSError, ImportError):
        return False


def _is_misscored(fetch: Callable[[Path], Path]) -> bool:
    """`fetch` finds a file by its path in the ensemble's folder."""
    ensemble = Ensemble.load(fetch(Path(ENSEMBLE_FILE)).parent)
    if ensemble.format > 1:
        return False
    files = (Ensemble.member_folder(Path(), number) / DESCRIPTION_FILE for number in range(len(ensemble.shares)))
    return any(ModelDescription.load(fetch(file).parent).config.features.normalize == "speaker" for file in files)
