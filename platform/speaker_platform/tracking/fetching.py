"""From a model's URI to its folder on this machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.lookup import version_at
from speaker_platform.tracking.overwritten import refuse_if_overwritten
from speaker_platform.tracking.relocation import local_path
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.ensemble import ENSEMBLE_FILE

INSIDE_PACKAGE = Path("data/ensemble")


@contextmanager
def model_folder(model: str, store: Store) -> Iterator[Path]:
    """`model` is a folder or a URI, as `Reference.model_location` gives it. Any download lasts as long as the block."""
    with ExitStack() as downloads:
        package = Path(model) if (Path(model) / "MLmodel").exists() else _fetch(model, store, downloads)
        if not (package / INSIDE_PACKAGE / ENSEMBLE_FILE).exists():
            raise PlatformError(f"{model} was not made by this platform: it has no {INSIDE_PACKAGE / ENSEMBLE_FILE}")
        yield package / INSIDE_PACKAGE


def local_copy(source: str, store: Store, downloads: ExitStack) -> Path:
    """An artifact where it lies, if that is on this machine, or else a download that lasts as long as `downloads`."""
    import mlflow

    if (path := local_path(source)) is None:
        destination = str(downloads.enter_context(scratch_folder()))
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=destination, tracking_uri=store.uri))
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing")
    return path


def _fetch(uri: str, store: Store, downloads: ExitStack) -> Path:
    from mlflow import MlflowException

    client = store.connect(only_to_read=True)
    try:
        if not uri.startswith("models:/"):
            return local_copy(uri, store, downloads)
        version = version_at(client, uri)
        package = local_copy(client.get_model_version_download_uri(version.name, version.version), store, downloads)
        refuse_if_overwritten(version, package / INSIDE_PACKAGE, store.home)
        return package
    except (MlflowException, OSError, ImportError) as error:
        cause = store.without_secrets(str(error)).rstrip(".")[:300]
        raise PlatformError(
            f"cannot get {uri} from {store.public_uri}: {cause}. `platform models` lists them."
        ) from error
