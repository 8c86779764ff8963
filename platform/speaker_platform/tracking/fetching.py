"""From a model's URI to its folder on this machine."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.database import local_path
from speaker_platform.tracking.kept_models import kept_copy
from speaker_platform.tracking.lookup import version_at
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE

INSIDE_PACKAGE = Path("data/ensemble")


@contextmanager
def model_folder(model: str, store: Store) -> Iterator[Path]:
    """`model` is a folder or a URI, as `Reference.model_location` gives it. The folder lasts as long as the block."""
    with ExitStack() as downloads:
        package = Path(model) if (Path(model) / "MLmodel").exists() else _fetch(model, store, downloads)
        if not (package / INSIDE_PACKAGE / ENSEMBLE_FILE).exists():
            raise PlatformError(f"{model} was not made by this platform: it has no {INSIDE_PACKAGE / ENSEMBLE_FILE}")
        yield package / INSIDE_PACKAGE


def local_copy(source: str, store: Store, downloads: ExitStack) -> Path:
    """An artifact where it lies, if that is on this machine, or else a download that lasts as long as `downloads`."""
    if (path := local_path(source)) is None:
        return _download(source, store, downloads.enter_context(scratch_folder()))
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing")
    return path


def _download(source: str, store: Store, destination: Path) -> Path:
    import mlflow

    return Path(mlflow.artifacts.download_artifacts(source, dst_path=str(destination), tracking_uri=store.uri))


def _fetch(uri: str, store: Store, downloads: ExitStack) -> Path:
    from mlflow import MlflowException

    client = store.connect(only_to_read=True)
    try:
        if not uri.startswith("models:/"):
            return local_copy(uri, store, downloads)
        version = version_at(client, uri)
        source = client.get_model_version_download_uri(version.name, version.version)
        if local_path(source) is None and os.access(store.home.root, os.W_OK):
            package = kept_copy(version, store.home, partial(_download, source, store), downloads)
        else:
            package = local_copy(source, store, downloads)
        refuse_if_overwritten(version, package / INSIDE_PACKAGE, store.home)
        return package
    except (MlflowException, OSError, ImportError) as error:
        cause = store.without_secrets(str(error)).rstrip(".")[:300]
        raise PlatformError(
            f"cannot get {uri} from {store.public_uri}: {cause}. `platform models` lists them."
        ) from error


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
