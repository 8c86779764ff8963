"""Finds, measures and erases runs in a home's own database.

MLflow's client only hides a run, which frees nothing, and takes seconds to list a thousand.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from mlflow import MlflowClient

from speaker_platform.errors import PlatformError
from speaker_platform.tracking.database import opened


def trial_runs(client: MlflowClient, search_id: str) -> list[str]:
    query = (
        "SELECT run_uuid FROM tags WHERE key = 'search_id' AND value = ? "
        "INTERSECT SELECT run_uuid FROM tags WHERE key = 'kind' AND value = 'trial'"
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
