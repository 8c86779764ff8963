"""The MLflow store: the one that MLFLOW_TRACKING_URI names, or SQLite in the platform's home."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import filelock

from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.tracking.database import DATABASE_FILE, make_ready, readable_copy, sqlite_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DATABRICKS_HOSTS = (".databricks.com", ".azuredatabricks.net")


@dataclass(frozen=True)
class Store:
    """Where runs and registered models are kept, and the way to connect there."""

    home: Home
    # As it was when the store was made, so that one store never means two places.
    environment: Environment = field(default_factory=Environment.current)

    @property
    def uri(self) -> str:
        named = self.environment.tracking_uri
        return named if named and not self.is_own else sqlite_uri(self.database)

    @property
    def public_uri(self) -> str:
        """Without any user name and password, for showing."""
        return self.without_secrets(self.uri)

    @property
    def is_own(self) -> bool:
        """Whether it is the database in the home, which the user may also have named."""
        if not (named := self.environment.tracking_uri):
            return True
        # Release 0.1.0 printed it without escapes.
        path = named.removeprefix("sqlite:///")
        return os.path.realpath(self.database) in map(os.path.realpath, (path, unquote(path)))

    @property
    def has_own_registry(self) -> bool:
        return self.is_own and not self.environment.registry_uri

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def artifacts(self) -> Path:
        return self.home.mlflow / "artifacts"

    @property
    def database(self) -> Path:
        return self.home.mlflow / DATABASE_FILE

    @staticmethod
    def without_secrets(text: str) -> str:
        return re.sub(r"(?<=://)[^/\s]*@", "", text)

    def refuse_databricks(self) -> None:
        """Its experiments are workspace paths and its registry has other names and no search by tag."""
        uris = {
            "MLFLOW_TRACKING_URI": self.environment.tracking_uri,
            "MLFLOW_REGISTRY_URI": self.environment.registry_uri,
        }
        for variable, named in uris.items():
            uri = (named or "").lower()
            if uri.startswith("databricks") or urlsplit(uri).netloc.partition(":")[0].endswith(_DATABRICKS_HOSTS):
                raise PlatformError(
                    f"{variable} names Databricks, which is not supported. "
                    "Unset it to use the home's own store, or name an open-source MLflow server."
                )

    def connect(self, *, only_to_read: bool = False) -> "MlflowClient":
        import mlflow

        from speaker_platform.tracking.failures import advice

        self.refuse_databricks()
        uri = self._ready_uri(only_to_read) if self.is_own else self.uri
        try:
            with contextlib.nullcontext() if self.is_server or self._is_read_only else self.lock("lock"):
                # Not `mlflow.set_tracking_uri`, which would redirect the caller's own runs, and the environment too.
                return mlflow.MlflowClient(uri, self.environment.registry_uri or uri)
        except Exception as error:
            message = f"cannot open the MLflow store at {uri}: {str(error).rstrip('.')}. {advice(error)}"
            raise PlatformError(self.without_secrets(message).strip()) from error

    @contextlib.contextmanager
    def connected(self, *, only_to_read: bool = False) -> Iterator["MlflowClient"]:
        """For a command that does not retry: MLflow's errors become the user's."""
        from mlflow import MlflowException

        from speaker_platform.tracking.failures import advice

        try:
            yield self.connect(only_to_read=only_to_read)
        except MlflowException as error:
            cause = self.without_secrets(error.message).rstrip(".")[:300]
            raise PlatformError(f"MLflow at {self.public_uri}: {cause}. {advice(error)}".strip()) from error

    def lock(self, name: str) -> filelock.BaseFileLock:
        self.home.mlflow.mkdir(exist_ok=True)
        return filelock.FileLock(self.home.mlflow / name)

    def experiment(self, client: "MlflowClient", name: str) -> str:
        found = client.get_experiment_by_name(name)
        if found is None:
            # Left to itself, an embedded store would put artifacts in the working directory.
            artifacts = None if self.is_server else (self.artifacts / name).as_uri()
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return found.experiment_id

    @property
    def _is_read_only(self) -> bool:
        paths = [path for path in (self.home.mlflow, self.database) if path.exists()] or [self.home.root]
        return not all(os.access(path, os.W_OK) for path in paths)

    def _ready_uri(self, only_to_read: bool) -> str:
        if not self._is_read_only:
            # MLflow's processes crash each other when several create or migrate one database.
            with self.lock("lock"):
                make_ready(self.database, self.artifacts)
            return self.uri
        if not only_to_read:
            raise PlatformError(f"{self.home.mlflow} is read-only, and this command writes to it")
        return sqlite_uri(readable_copy(self.database, self.artifacts))


def store_problem(store: Store) -> str | None:
    """Only reads, and creates no database. A search also tries a write before its first trial."""
    try:
        store.refuse_databricks()
        if store.is_own and not store.database.exists():
            return None if os.access(store.home.root, os.W_OK) else f"{store.home.root} is read-only"
        with store.connected() as client:
            client.search_experiments(max_results=1)
            client.search_registered_models(max_results=1)
    except (PlatformError, OSError) as error:
        return str(error)
    return None
