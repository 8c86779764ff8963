"""Measuring and deleting artifacts, which MLflow's client cannot do. The one user of its artifact repositories."""

import shutil
from pathlib import Path
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from speaker_platform.tracking.relocation import local_path
from speaker_platform.tracking.store import Store


def artifact_bytes(store: Store, uri: str) -> int:
    if path := _own_path(store, uri):
        return folder_bytes(path)
    repository = _repository(store, uri)

    def below(folder: str | None) -> int:
        return sum(
            below(each.path) if each.is_dir else each.file_size or 0 for each in repository.list_artifacts(folder)
        )

    return below(None)


def delete_artifacts(store: Store, uri: str) -> None:
    """Of a folder. One that is gone already is no error."""
    if (path := _own_path(store, uri)) is None:
        _repository(store, uri).delete_artifacts()
    elif path.exists():
        shutil.rmtree(path)
        # A run's folder holds nothing but `artifacts`.
        if path.name == "artifacts" and not any(path.parent.iterdir()):
            path.parent.rmdir()


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def _own_path(store: Store, uri: str) -> Path | None:
    """Also for what was logged through a server over the home's own store."""
    if store.is_own and uri.startswith("mlflow-artifacts:/"):
        return store.artifacts / uri.removeprefix("mlflow-artifacts:/")
    return local_path(uri)


def _repository(store: Store, uri: str) -> Any:
    return get_artifact_repository(uri, tracking_uri=store.uri)
