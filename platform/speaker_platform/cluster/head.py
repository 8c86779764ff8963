"""The head's services: the MLflow server and, on a cloud, saving to the bucket. Run with start, stop or serve."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import filelock

from speaker_platform.cluster.layout import MLFLOW_PORT, launched_config
from speaker_platform.cluster.ray_commands import forget_listed_machines
from speaker_platform.cluster.saving import SavedHome
from speaker_platform.cluster.shelves import BucketShelf
from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.machine import network_file_system
from speaker_platform.tracking.server import serving
from speaker_platform.tracking.store import Store

_STOP_SECONDS = 60


def start(home: Home) -> None:
    if kind := network_file_system(home.root):
        raise PlatformError(
            f"{home.root} is on {kind}, where SQLite and locks are unsafe. Make it a link to a folder on a local disk."
        )
    _end_server(home)
    forget_listed_machines(launched_config()["cluster_name"])
    if saved := _saved_home(home):
        saved.try_saving()
        saved.restore()
    log = home.root / "head.log"
    with log.open("ab") as output:
        command = [sys.executable, "-m", "speaker_platform.cluster.head", "serve"]
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    while not _ready(home).exists():
        if server.poll() is not None:
            raise PlatformError(f"MLflow did not start on port {MLFLOW_PORT}; see {log}")
        time.sleep(0.2)


def serve(home: Home) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _lock(home):
        _process_id(home).write_text(str(os.getpid()))
        if saved := _saved_home(home):
            threading.Thread(target=saved.keep_saving, daemon=True).start()
        while True:
            with serving(Store(home), MLFLOW_PORT) as server:
                _ready(home).touch()
                server.process.wait()
            logging.error("The MLflow server ended; starting it again")
            time.sleep(1)


def stop(home: Home) -> None:
    _end_server(home)
    if saved := _saved_home(home):
        saved.save()


def _saved_home(home: Home) -> SavedHome | None:
    config = launched_config()
    if bucket := config["provider"].get("bucket"):
        shelf = BucketShelf(bucket=bucket, folder=config["cluster_name"], region=config["provider"].get("region"))
        return SavedHome(home, shelf)
    return None


def _end_server(home: Home) -> None:
    """The lock tells whether the number in the file is still the server's."""
    try:
        with suppress(filelock.Timeout), _lock(home).acquire(blocking=False):
            return
        os.kill(int(_process_id(home).read_text()), signal.SIGTERM)
        with _lock(home).acquire(timeout=_STOP_SECONDS):
            return
    except filelock.Timeout:
        raise PlatformError(f"the process in {_process_id(home)} has not ended after {_STOP_SECONDS} s") from None
    finally:
        _ready(home).unlink(missing_ok=True)


def _lock(home: Home) -> filelock.BaseFileLock:
    return filelock.FileLock(home.root / "head.lock")


def _process_id(home: Home) -> Path:
    return home.root / "head.pid"


def _ready(home: Home) -> Path:
    return home.root / "head.ready"


if __name__ == "__main__":
    try:
        with Environment.current().applied_to_mlflow():
            {"start": start, "serve": serve, "stop": stop}[sys.argv[1]](Home.from_environment())
    except (PlatformError, OSError) as error:
        sys.exit(f"error: {error}")
