"""Taking hold of a search, new or old, and letting it be stopped from outside."""

import os
import platform
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.machine import network_file_system
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal
from speaker_platform.search.planning import Plan, refuse_changes
from speaker_platform.search.user_files import store_files
from speaker_platform.tracking.store import Store

_PACKAGES = ("speaker-platform", "torch", "ray", "optuna", "mlflow-skinny", "numpy", "transformers")
_STOP_POLL_SECONDS = 0.25


@contextmanager
def open_search(plan: Plan, started: float | None) -> Iterator[Journal]:
    """`started` is when the budget's clock started. Without it the search is only reopened, and runs no trials."""
    _refuse_sqlite_over_network(plan.folder)
    versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    created = events.Created(name=plan.folder.name, id=uuid.uuid4().hex, settings=plan.settings, versions=versions)
    with Journal.open(plan.folder, created, started) as journal:
        refuse_changes(journal.record, plan.settings)
        if started is not None:
            test_on = [corpus.request.model_dump(mode="json") for corpus in plan.test_corpora]
            journal.append(events.Opened(budget=plan.budget, place=_place(), test_on=test_on, **asdict(plan.hardware)))
        with store_files(plan.user_files, plan.folder).in_use(), _stoppable(plan.folder):
            yield journal


def _place() -> str:
    """Where the search runs, in words."""
    if name := os.environ.get("PLATFORM_CLUSTER_NAME"):
        return f"the cluster {name}"
    if address := Environment.current().cluster_address:
        return f"the Ray cluster at {address}"
    return "this machine"


def _refuse_sqlite_over_network(folder: SearchFolder) -> None:
    """SQLite's locks and its write-ahead log do not work across machines, and the database would be damaged."""
    store = Store(Home(folder.path.parents[1]))
    if store.is_own:
        place = store.database
        remedy = "Set PLATFORM_HOME to a folder on a local disk, and copy this home there if it has searches"
    elif store.uri.startswith("sqlite:///"):
        place = Path(store.uri.removeprefix("sqlite:///"))
        remedy = "Move the database to a local disk"
    else:
        return
    if kind := network_file_system(place):
        raise PlatformError(
            f"{place} is on {kind}, a network file system, where MLflow's SQLite database can be damaged. {remedy}; or "
            "set MLFLOW_TRACKING_URI to an MLflow server. Under SLURM, cluster-slurm.sh sees to this."
        )


@contextmanager
def _stoppable(folder: SearchFolder) -> Iterator[None]:
    """`platform stop`, SIGTERM and a closed terminal all act as Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    folder.stop_request.unlink(missing_ok=True)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_STOP_POLL_SECONDS):
            if folder.stop_request.exists():
                folder.stop_request.unlink(missing_ok=True)
                os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
