"""The MLflow store: the server that MLFLOW_TRACKING_URI names, or SQLite in the platform's home."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True)
class Store:
    home: Home

    @property
    def uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(self._database)

    @property
    def public_uri(self) -> str:
        """Without any user name and password, for showing."""
        parts = urllib.parse.urlsplit(self.uri)
        return self.uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1) if parts.netloc else self.uri

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://", "databricks"))

    @property
    def artifacts(self) -> Path:
        return self.home.mlflow / "artifacts"

    @property
    def _database(self) -> Path:
        return self.home.mlflow / "mlflow.db"

    def connect(self) -> "MlflowClient":
        import mlflow

        self.home.mlflow.mkdir(exist_ok=True)
        # MLflow's processes crash each other when several create or migrate one database.
        with filelock.FileLock(self.home.mlflow / "lock"):
            if self.uri == _sqlite_uri(self._database):
                self._create_or_migrate()
            try:
                # Not `mlflow.set_tracking_uri`, which would redirect the caller's own runs, and the environment too.
                return mlflow.MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)
            except Exception as error:
                raise PlatformError(f"cannot open the MLflow store at {self.public_uri}: {error}") from error

    @contextlib.contextmanager
    def connected(self) -> Iterator["MlflowClient"]:
        """For a command that does not retry: MLflow's errors become the user's."""
        from mlflow import MlflowException

        try:
            yield self.connect()
        except MlflowException as error:
            cause = error.message.replace(self.uri, self.public_uri).rstrip(".")[:300]
            raise PlatformError(f"MLflow at {self.public_uri}: {cause}") from error

    def _create_or_migrate(self) -> None:
        """Beside the real file, so that a crash midway leaves nothing half made."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        stamp, current = self.home.mlflow / "mlflow-version", version("mlflow-skinny")
        if not self._database.exists():
            draft = self._database.with_suffix(".draft")
            for leftover in draft.parent.glob(f"{draft.name}*"):
                leftover.unlink()
            SqlAlchemyStore(_sqlite_uri(draft), self.artifacts.as_uri()).engine.dispose()
            with contextlib.closing(sqlite3.connect(draft)) as database:
                # Readers, such as the UI, then never block a search's writes.
                database.execute("PRAGMA journal_mode=WAL")
            draft.replace(self._database)
        elif stamp.exists() and stamp.read_text() == current:
            return
        else:
            self._migrate(self._database.with_name(f"before-mlflow-{current}.db"))
        stamp.write_text(current)

    def _migrate(self, backup: Path) -> None:
        if not backup.exists():
            with contextlib.closing(sqlite3.connect(self._database)) as database:
                database.execute("VACUUM INTO ?", [str(backup)])
        done = subprocess.run(
            [sys.executable, "-m", "mlflow", "db", "upgrade", self.uri], capture_output=True, text=True
        )
        if done.returncode:
            cause = done.stderr.strip().splitlines()[-1]
            raise PlatformError(f"cannot bring {self._database} to this MLflow's schema: {cause}. A copy is {backup}.")

    def experiment(self, client: "MlflowClient", name: str) -> str:
        found = client.get_experiment_by_name(name)
        if found is None:
            # Left to itself, an embedded store would put artifacts in the working directory.
            artifacts = None if self.is_server else (self.artifacts / name).as_uri()
            return client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return found.experiment_id


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path}"
