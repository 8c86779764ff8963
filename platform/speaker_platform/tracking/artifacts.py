"""Measuring and deleting artifacts, which MLflow's client cannot do. The one user of its artifact repositories."""

import os
import shutil
from pathlib import Path
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from speaker_platform.home import Home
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


def lies_in(store: Store, uri: str, folder: str) -> bool:
    """Whether `uri` is the folder or something in it, however each is spelt."""
    return _one_spelling(store, uri).startswith(_one_spelling(store, folder))


def in_another_home(store: Store, uri: str) -> tuple[Home, Path] | None:
    """If the artifacts are among another home's: that home, and their path inside it."""
    if (path := _own_path(store, uri)) is None or lies_in(store, uri, store.artifacts.as_uri()):
        return None
    for home in map(Home, path.parents):
        if path.is_relative_to(Store(home).artifacts):
            return home, path.relative_to(home.root)
    return None


def _one_spelling(store: Store, uri: str) -> str:
    path = Path(uri) if uri.startswith("/") else _own_path(store, uri)
    return (os.path.realpath(path) if path else uri).rstrip("/") + "/"


def _own_path(store: Store, uri: str) -> Path | None:
    """Also for what was logged through a server over the home's own store."""
    if store.is_own and uri.startswith("mlflow-artifacts:/"):
        return store.artifacts / uri.removeprefix("mlflow-artifacts:/")
    return local_path(uri)


def _repository(store: Store, uri: str) -> Any:
    return get_artifact_repository(uri, tracking_uri=store.uri)
