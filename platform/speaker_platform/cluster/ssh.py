"""Commands and tunnels to a cluster's head."""

import os
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from speaker_platform.cluster.layout import MLFLOW_PORT, NODE_SCRIPT
from speaker_platform.cluster.started import Cluster
from speaker_platform.errors import PlatformError
from speaker_trainers.errors import first_line

# The status with which ssh reports a failure of its own.
NO_CONNECTION = 255


class Unreachable(PlatformError):
    """SSH could not connect to the head, or lost it. `cause` is in ssh's own words."""

    def __init__(self, cluster: Cluster, cause: str = "") -> None:
        self.cause = cause.strip().rstrip(".")
        why = f": {self.cause}" if self.cause else ""
        super().__init__(
            f"cannot reach {cluster}{why}. What runs there goes on; `platform status` "
            "shows it once the head answers. If the cluster is gone, `ray down` with its file forgets it. "
            "To work on this machine, pass --local."
        )


def introduced(cluster: Cluster) -> Cluster:
    """Pins the head's present host key, which later connections insist on, and learns its home directory."""
    cluster.folder.mkdir(parents=True, exist_ok=True)
    (cluster.folder / "known_hosts").unlink(missing_ok=True)
    return replace(cluster, head_home=run(cluster, ["pwd"]).splitlines()[-1])


def python_module(module: str, *arguments: str) -> list[str]:
    """The command that runs one of the platform's modules in a node's own environment."""
    return ["bash", NODE_SCRIPT, "run", "python", "-m", module, *arguments]


def command_line(cluster: Cluster, words: Sequence[str], *options: str) -> list[str]:
    return [*_ssh(cluster), *options, "--", cluster.host, shlex.join(words)]


def run(cluster: Cluster, words: Sequence[str], *, given: bytes = b"", seconds: float | None = None) -> str:
    """The command's output. `given` is its input, and `seconds` the most that it may take, connecting included."""
    try:
        done = subprocess.run(command_line(cluster, words), input=given, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Unreachable(cluster, f"no answer in {seconds} s") from None
    _check(cluster, done.returncode, done.stderr)
    return os.fsdecode(done.stdout)


@contextmanager
def connected(cluster: Cluster, words: Sequence[str]) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The command's input and output, for more than fits in memory. Its failure is raised at the end."""
    with tempfile.TemporaryFile() as complaints:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command_line(cluster, words), stdin=pipe, stdout=pipe, stderr=complaints)
        assert process.stdin and process.stdout
        try:
            yield process.stdin, process.stdout
        except BaseException:
            process.terminate()
            raise
        finally:
            with suppress(BrokenPipeError):
                process.communicate()
        complaints.seek(0)
        _check(cluster, process.wait(), complaints.read())


def exists(cluster: Cluster, path: Path) -> bool:
    return run(cluster, ["sh", "-c", 'if [ -e "$1" ]; then echo found; fi', "sh", str(path)]).endswith("found\n")


@contextmanager
def mlflow_tunnel(cluster: Cluster, port: int | None = None) -> Iterator[tuple[str, "subprocess.Popen[bytes]"]]:
    """The head's MLflow server on this machine's loopback. The tunnel ends with its input, so never outlives us."""
    try:
        with socket.create_server(("127.0.0.1", port or 0)) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise PlatformError(f"cannot listen on port {port}; choose another with --port") from error
    forward = ["-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{port}:127.0.0.1:{MLFLOW_PORT}"]
    command = command_line(cluster, ["sh", "-c", "echo open; exec cat"], *forward)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as tunnel:
        if b"open\n" not in (tunnel.stdout or ()):
            raise Unreachable(cluster)
        try:
            yield f"http://127.0.0.1:{port}", tunnel
        finally:
            # Otherwise ssh waits for the connections that MLflow's client keeps alive.
            tunnel.terminate()


def _ssh(cluster: Cluster) -> list[str]:
    options = {
        "User": cluster.user,
        "BatchMode": "yes",
        "ConnectTimeout": 15,
        "ServerAliveInterval": 10,
        "LogLevel": "ERROR",
        "StrictHostKeyChecking": "accept-new",
        "UserKnownHostsFile": f'"{cluster.folder / "known_hosts"}"',
        "ProxyCommand": cluster.proxy_command,
        "IdentitiesOnly": "yes" if cluster.key else None,
    }
    key = ["-i", cluster.key] if cluster.key else []
    return ["ssh", *key, *(f"-o{name}={value}" for name, value in options.items() if value)]


def _check(cluster: Cluster, status: int, complaints: bytes) -> None:
    complaint = complaints.decode(errors="replace").strip()
    if status == NO_CONNECTION:
        raise Unreachable(cluster, first_line(complaint))
    if status:
        raise PlatformError(f"a command on {cluster} failed: {complaint[-1000:]}")
