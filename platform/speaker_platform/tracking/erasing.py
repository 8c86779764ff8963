"""Measures and erases artifacts and runs, which MLflow's client cannot do.

The client only hides a run, which frees nothing, and takes seconds to list a thousand. So runs are erased in the
home's own database, and artifacts through MLflow's artifact repositories, which nothing else here uses.
"""

import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.tracking.database import local_path, opened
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


def child_runs(client: MlflowClient, search_id: str) -> list[str]:
    """A search's trials and ablations."""
    query = (
        "SELECT run_uuid FROM tags WHERE key = 'search_id' AND value = ? "
        "INTERSECT SELECT run_uuid FROM tags WHERE key = 'kind' AND value IN ('trial', 'ablation')"
    )
    with opened(_database_of(client)) as database:
        return [run_id for (run_id,) in database.execute(query, [search_id])]


def bytes_of_runs(client: MlflowClient, run_ids: Sequence[str]) -> int:
    """An estimate: their share of the rows that runs have, of the pages beyond the first of each table and index."""
    with opened(_database_of(client)) as database:

        def number(query: str) -> int:
            return database.execute(query).fetchone()[0]

        tables = _choose_runs(database, run_ids)
        chosen = sum(number(f'SELECT count(*) FROM "{table}" WHERE run_uuid IN chosen') for table in tables)
        rows = sum(number(f'SELECT count(*) FROM "{table}"') for table in tables)
        pages = number("PRAGMA page_count") - number("SELECT count(*) FROM sqlite_master")
        return max(pages, 0) * number("PRAGMA page_size") * chosen // max(rows, 1)


def erase_runs(client: MlflowClient, run_ids: Sequence[str]) -> None:
    with opened(_database_of(client)) as database:
        for table in _choose_runs(database, run_ids):
            database.execute(f'DELETE FROM "{table}" WHERE run_uuid IN chosen')
    # Gives the room back to the disk. If a search is writing just now, SQLite reuses the room instead.
    with suppress(PlatformError), opened(_database_of(client)) as database:
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _choose_runs(database: sqlite3.Connection, run_ids: Sequence[str]) -> list[str]:
    """Puts the IDs in the temporary table `chosen`. Returns the tables whose rows belong to runs."""
    database.execute("CREATE TEMP TABLE chosen (id TEXT PRIMARY KEY)")
    database.executemany("INSERT INTO chosen VALUES (?)", [[each] for each in run_ids])
    query = (
        "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns "
        "WHERE tables.type = 'table' AND columns.name = 'run_uuid'"
    )
    return [table for (table,) in database.execute(query)]


def _database_of(client: MlflowClient) -> Path:
    """In a read-only home, this is a copy."""
    return Path(unquote(client.tracking_uri.removeprefix("sqlite:///")))
