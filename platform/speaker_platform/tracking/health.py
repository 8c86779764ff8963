"""Whether a search could record its trials, found out without starting one."""

import os

from speaker_platform.errors import PlatformError
from speaker_platform.tracking.store import Store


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
