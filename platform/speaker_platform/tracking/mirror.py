"""Keeps MLflow up with a journal from a thread, so that a slow or absent server never holds up a trial."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.tracking.failures import advice, is_outage
from speaker_platform.tracking.registry import claim_name
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store, store_problem

_INTERVAL_SECONDS = 3.0
# For an error that is no outage but may pass, as when two searches create one experiment.
_GRACE_SECONDS = 2.0
# How long a search that has nothing else left to do waits for a server.
PATIENCE_SECONDS = 150.0
Result = TypeVar("Result")


class Mirror:
    """Keeps one search's copy in MLflow up with its journal.

    A thread sends what is new every few seconds, and after an outage looks at what arrived and sends the rest.
    """

    def __init__(self, store: Store, folder: SearchFolder) -> None:
        self._store, self._reader = store, JournalReader(folder)
        self._runs: SearchRuns | None = None
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def try_writing(self) -> bool:
        """Writes a run, an artifact and to the registry. False if the store is down; raises if it refuses."""
        if self._store.has_own_registry and not self._store.database.exists():
            # Making it takes seconds, which the thread spends while Ray starts, and a new one refuses nothing.
            return True

        def write_to_registry(runs: SearchRuns) -> None:
            if not self._store.has_own_registry:
                claim_name(runs.client, self._reader.read().settings.model_name)

        try:
            self.with_runs(write_to_registry, patience=0)
        except PlatformError as error:
            # A server that answers, but fails on a write, will not be cured by waiting.
            if is_outage(error) and (not self._store.is_server or store_problem(self._store)):
                return False
            raise
        return True

    def with_runs(self, action: Callable[[SearchRuns], Result], patience: float = PATIENCE_SECONDS) -> Result:
        """Brings MLflow up to date, then acts. `action` must be safe to repeat.

        While the store is down, it tries again for `patience` seconds.
        """
        started = time.monotonic()
        while True:
            with self._lock:
                try:
                    record = self._reader.read()
                    runs, self._runs = self._runs or SearchRuns(self._store, record), None
                    runs.update()
                    result = action(runs)
                    self._runs = runs
                    return result
                except PlatformError:
                    raise
                except Exception as error:
                    if time.monotonic() - started >= (patience if is_outage(error) else _GRACE_SECONDS):
                        raise PlatformError(self._explained(error)) from error
            time.sleep(1)

    def flush(self, patience: float = PATIENCE_SECONDS) -> None:
        self.with_runs(lambda runs: None, patience)

    def _explained(self, error: Exception) -> str:
        cause = self._store.without_secrets(f"{type(error).__name__}: {error}")[:300].rstrip(".")
        return f"MLflow at {self._store.public_uri} failed: {cause}. {advice(error)}".strip()

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                self.flush(patience=0)
            except PlatformError as error:
                logging.warning("%s; the records will be sent later", error)
            self._stopping.wait(_INTERVAL_SECONDS)
