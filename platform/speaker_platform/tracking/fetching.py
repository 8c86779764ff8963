"""From what a user calls a model to its folder on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE

_INSIDE_PACKAGE = Path("data/ensemble")


@contextmanager
def model_folder(model: str, store: Store) -> Iterator[Path]:
    """`model` is `models:/NAME@ALIAS`, `models:/NAME/VERSION`, a name (meaning its champion), or a folder."""
    with tempfile.TemporaryDirectory(prefix="speaker-model-") as scratch:
        package = Path(model) if (Path(model) / "MLmodel").exists() else _download(model, store, scratch)
        if not (package / _INSIDE_PACKAGE / ENSEMBLE_FILE).exists():
            raise PlatformError(f"{model} was not made by this platform: it has no {_INSIDE_PACKAGE / ENSEMBLE_FILE}")
        yield package / _INSIDE_PACKAGE


def registry_uri(model: str) -> str:
    uri = model if ":/" in model else f"models:/{model}"
    is_bare_name = uri.startswith("models:/") and not {"@", "/"} & set(uri.removeprefix("models:/"))
    return f"{uri}@champion" if is_bare_name else uri


def _download(model: str, store: Store, destination: str) -> Path:
    import mlflow
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    if model.startswith((".", "/", "~")) or Path(model).is_file():
        raise PlatformError(f"{model} is not a model's folder. The model comes first; `platform models` lists them.")
    uri = registry_uri(model)
    client = store.connect()
    try:
        # MLflow would look a `models:/` URI up in the process's global registry, whatever it is told.
        is_registered = uri.startswith("models:/")
        source = (
            client.get_model_version_download_uri(*get_model_name_and_version(client, uri)) if is_registered else uri
        )
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=destination, tracking_uri=store.uri))
    except (mlflow.MlflowException, OSError) as error:
        raise PlatformError(
            f"cannot get {uri} from {store.public_uri}: {str(error).rstrip('.')[:300]}. `platform models` lists them."
        ) from error
