"""The SQLite database of a home's own MLflow store: making it, migrating it, and reading it where it is read-only.

MLflow names artifacts by absolute path, so those paths are corrected when the home has been copied or moved.
"""

import atexit
import functools
import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, unquote

from speaker_platform.errors import PlatformError
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.champion import PIN_TRIGGERS
from speaker_trainers.errors import last_line

DATABASE_FILE = "mlflow.db"
_STAMP_FILE = "mlflow-version"
# As long as MLflow itself waits for another writer.
_BUSY_SECONDS = 20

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


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that commits if the block succeeds."""
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as database, database:
            yield database
    except sqlite3.Error as error:
        raise PlatformError(f"cannot use MLflow's database {path}: {error}") from error


def make_ready(path: Path, artifacts: Path) -> None:
    """Creates or migrates the database, and makes it name `artifacts` whichever folder it was last used in."""
    stamp, current = path.with_name(_STAMP_FILE), version("mlflow-skinny")
    if _is_empty(path) and (stray := _stray_database(path)):
        _copy(stray, path)
    if _is_empty(path):
        _create(path, artifacts)
        stamp.write_text(current)
    elif not stamp.exists() or stamp.read_text() != current:
        _migrate(path, backup=path.with_name(f"before-mlflow-{current}.db"))
        stamp.write_text(current)
    with opened(path) as database:
        point_at_own_artifacts(database, artifacts)
        for name, definition in PIN_TRIGGERS.items():
            database.execute(f"CREATE TRIGGER IF NOT EXISTS {name} {definition}")


def readable_copy(path: Path, artifacts: Path) -> Path:
    """A ready copy that lasts as long as this process. SQLite writes beside a database even to read it."""
    copy = _lasting_scratch() / f"{len(list(_lasting_scratch().iterdir()))}" / path.name
    copy.parent.mkdir()
    if path.with_name(_STAMP_FILE).exists():
        shutil.copyfile(path.with_name(_STAMP_FILE), copy.with_name(_STAMP_FILE))
    if path.exists():
        _copy(path, copy)
    make_ready(copy, artifacts)
    return copy


@functools.cache
def _lasting_scratch() -> Path:
    lifetime = ExitStack()
    atexit.register(lifetime.close)
    return lifetime.enter_context(scratch_folder())


def _is_empty(path: Path) -> bool:
    if not path.exists():
        return True
    with opened(path) as database:
        return database.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)


def _copy(source: Path, copy: Path) -> None:
    """Needs no right to write beside `source`."""
    try:
        with (
            closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as database,
            closing(sqlite3.connect(copy)) as duplicate,
        ):
            database.backup(duplicate)
    except sqlite3.Error:
        # SQLite could not make its index of the write-ahead log. So there is none, and nobody is writing.
        for ending in ("", "-wal"):
            if Path(f"{source}{ending}").exists():
                shutil.copyfile(f"{source}{ending}", f"{copy}{ending}")


def _create(path: Path, artifacts: Path) -> None:
    """Beside the real file, so that a crash midway leaves nothing half made."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    draft = path.with_suffix(".draft")
    for leftover in draft.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    SqlAlchemyStore(sqlite_uri(draft), artifacts.as_uri()).engine.dispose()
    with opened(draft) as database:
        # Readers, such as the UI, then never block a search's writes.
        database.execute("PRAGMA journal_mode=WAL")
    draft.replace(path)


def _migrate(path: Path, backup: Path) -> None:
    with opened(path) as database:
        if not backup.exists():
            draft = backup.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            database.execute("VACUUM INTO ?", [str(draft)])
            draft.replace(backup)
        # A migration may rebuild a table, which SQLite refuses while a trigger names it.
        for name in PIN_TRIGGERS:
            database.execute(f"DROP TRIGGER IF EXISTS {name}")
    command = [sys.executable, "-m", "mlflow", "db", "upgrade", sqlite_uri(path)]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        cause = last_line(done.stderr)
        raise PlatformError(f"cannot bring {path} to this MLflow's schema: {cause}. A copy is {backup}.")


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


def _stray_database(path: Path) -> Path | None:
    """Where release 0.1.0 put the database that belongs at `path`: it took a `?` or `%20` there for part of a URL."""
    stray = Path(unquote(str(path).partition("?")[0]))
    return stray if stray != path and path.exists() and stray.is_file() else None


def local_path(uri: str) -> Path | None:
    """None unless the artifacts at `uri` are files of this machine."""
    return Path(unquote(uri.removeprefix("file://"))) if uri.startswith("file:///") else None


def _bring_home(database: sqlite3.Connection, old: str, artifacts: Path) -> None:
    """Release 0.1.0 went on writing to the old place after a home was copied or moved. Those files are fetched."""
    named = database.execute("SELECT artifact_uri FROM runs UNION ALL SELECT source FROM model_versions").fetchall()
    for (uri,) in named:
        if not uri or not uri.startswith(old):
            continue
        source, own = local_path(uri), artifacts / unquote(uri.removeprefix(old))
        if source and not own.exists() and os.access(source, os.R_OK):
            draft = shutil.copytree(source, own.with_name(f".{own.name}.partial"), dirs_exist_ok=True)
            draft.rename(own)
