"""MLflow's own server over an embedded store, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from speaker_platform.errors import PlatformError
from speaker_platform.machine import is_listening
from speaker_platform.scratch import afterwards
from speaker_platform.tracking.store import Store

_HOST, _USUAL_PORT = "127.0.0.1", 5000


@dataclass(frozen=True)
class Server:
    """A running MLflow server, and the URL at which it answers."""

    address: str
    process: subprocess.Popen[bytes]


@contextmanager
def serving(store: Store, port: int | None) -> Iterator[Server]:
    """Runs a server for as long as the block lasts. It ends even if this process is killed."""
    port = _free_port(port)
    store.connect()
    log = store.home.mlflow / "server.log"
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", store.uri, "--artifacts-destination", store.artifacts.as_uri()]
    # Background jobs are for features that searches do not use, and cost over a gigabyte.
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, start_new_session=True)
    with ExitStack() as ending:
        ending.callback(process.wait)
        ending.enter_context(afterwards('kill -s TERM -- "-$1"', process.pid))
        while not is_listening(port):
            if process.poll() is not None:
                raise PlatformError(f"the MLflow server did not start; see {log}")
            time.sleep(0.2)
        yield Server(f"http://{_HOST}:{port}", process)


def _free_port(wanted: int | None) -> int:
    # Port 0 lets the system choose.
    candidates = [wanted] if wanted else [_USUAL_PORT, 0]
    for port in candidates:
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return probe.getsockname()[1]
    raise PlatformError(f"cannot listen on port {wanted}; choose another with --port")
