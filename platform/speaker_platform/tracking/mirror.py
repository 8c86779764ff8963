"""Keeps MLflow up with a journal from a thread, so that a slow or absent server never holds up a trial."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store

_INTERVAL_SECONDS = 3.0
# How long a search that has nothing else left to do waits for a server.
PATIENCE_SECONDS = 150.0
Result = TypeVar("Result")


class Mirror:
    def __init__(self, store: Store, folder: SearchFolder) -> None:
        self._store, self._reader = store, JournalReader(folder)
        self._runs: SearchRuns | None = None
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def with_runs(self, action: Callable[[SearchRuns], Result], patience: float = PATIENCE_SECONDS) -> Result:
        """Brings MLflow up to date, then acts. `action` must be safe to repeat."""
        deadline = time.monotonic() + (patience if self._store.is_server else min(patience, _INTERVAL_SECONDS))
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
                    if time.monotonic() >= deadline:
                        cause = f"{type(error).__name__}: {error}"[:300].replace(
                            self._store.uri, self._store.public_uri
                        )
                        raise PlatformError(f"MLflow at {self._store.public_uri} failed: {cause}") from error
            time.sleep(1)

    def flush(self, patience: float = PATIENCE_SECONDS) -> None:
        self.with_runs(lambda runs: None, patience)

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                self.flush(patience=0)
            except PlatformError as error:
                logging.warning("%s; the records will be sent later", error)
            self._stopping.wait(_INTERVAL_SECONDS)
