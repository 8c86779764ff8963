"""Keeps a home self-contained. MLflow names artifacts by absolute path, so a copied or moved store must be told."""

import os
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import unquote

# Every column in which MLflow names a place for artifacts.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
# The default experiment and those of searches lie directly in the artifacts' folder. Others may lie anywhere.
_OWN_EXPERIMENTS_ELSEWHERE = """
    SELECT artifact_location FROM experiments
    WHERE artifact_location LIKE 'file:///%/mlflow/artifacts/%' AND instr(artifact_location, :here) != 1
    AND (experiment_id = 0 OR experiment_id IN (
        SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = 'search_id'
    ))
"""


def point_at_own_artifacts(database: sqlite3.Connection, artifacts: Path) -> None:
    """Rewrites each path that leads into another home's artifacts. The caller commits."""
    here = f"{artifacts.as_uri()}/"
    found = database.execute(_OWN_EXPERIMENTS_ELSEWHERE, {"here": here}).fetchall()
    for old in {location.rpartition("/")[0] + "/" for (location,) in found}:
        if os.access(artifacts.parent, os.W_OK):
            _bring_home(database, old, artifacts)
        for table, column in _LOCATIONS:
            database.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                f"WHERE instr({column}, :old) = 1",
                {"here": here, "old": old},
            )


def stray_database(path: Path) -> Path | None:
    """Where release 0.1.0 put the database that belongs at `path`: it took a `?` or `%20` there for part of a URL."""
    stray = Path(unquote(str(path).partition("?")[0]))
    return stray if stray != path and path.exists() and stray.is_file() else None


def local_path(uri: str) -> Path | None:
    """None unless the artifacts at `uri` are files of this machine."""
    return Path(unquote(uri.removeprefix("file://"))) if uri.startswith("file:///") else None


def _bring_home(database: sqlite3.Connection, old: str, artifacts: Path) -> None:
    """Release 0.1.0 went on writing to the old place after a home was copied or moved. Those files are fetched."""
    named = database.execute("SELECT artifact_uri FROM runs UNION ALL SELECT source FROM model_versions").fetchall()
    for uri in (uri for (uri,) in named if uri and uri.startswith(old)):
        source, own = local_path(uri), artifacts / unquote(uri.removeprefix(old))
        if source and not own.exists() and os.access(source, os.R_OK):
            draft = shutil.copytree(source, own.with_name(f".{own.name}.partial"), dirs_exist_ok=True)
            draft.rename(own)
