"""Runs one `platform` command on all the nodes of a SLURM job. cluster-slurm.sh starts it on the job's first node.

The user's home may be on a network file system, where SQLite is unsafe. So the job works in a copy on the first node's
own disk, and saves that back every minute and at its end.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from speaker_platform.cluster.saving import SavedHome
from speaker_platform.cluster.shelves import FolderShelf
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.machine import network_file_system

_JOIN_SECONDS = 300
# Other jobs may run Ray on the same node, so the system chooses every port.
_FREE_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
_RAY_START = (sys.executable, "-m", "speaker_platform.cluster.ray_start", "--block", *_FREE_PORTS)
# Runs Ray until the input ends, with its files and the features that it fetches in a folder that is then removed.
# A signal would not do, because srun answers one by killing its tasks outright.
_UNTIL_INPUT_ENDS = """
folder=$(mktemp -d "${TMPDIR:-/tmp}/sp-XXXXXX") || exit
exec 3<&0
PLATFORM_HOME=$folder/home "$@" --temp-dir="$folder" &
ray=$!
{ cat <&3; kill $ray; } >/dev/null 2>&1 &
trap 'kill $ray; wait $ray' TERM
wait $ray
rm -rf "$folder"
"""


def run_job(words: Sequence[str]) -> int:
    if "SLURM_JOB_NUM_NODES" not in os.environ:
        raise PlatformError("this runs inside a SLURM job; start it with `sbatch cluster-slurm.sh COMMAND`")
    nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sp-", ignore_cleanup_errors=True)))
        if kind := network_file_system(scratch):
            raise PlatformError(f"{scratch.parent} is on {kind}. Set TMPDIR to a folder on the node's own disk.")
        saved = stack.enter_context(_working_copy(Home.from_environment(), Home(scratch / "home")))
        # Without an address, the command starts a Ray of its own, which is all that one node needs.
        os.environ["RAY_ADDRESS"] = "local"
        if nodes > 1:
            stack.enter_context(_ray_on_every_node(nodes))
        status = _run_command(words)
        # Before Ray is ended, since `scancel` leaves only half a minute.
        saved.save()
        return status


@contextmanager
def _working_copy(kept: Home, working: Home) -> Iterator[SavedHome]:
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(kept.root / "job.lock", blocking=False))
        except filelock.Timeout:
            raise PlatformError(
                f"another job works in {kept.root}. Let this one wait for it with --dependency=singleton, or give it "
                "a PLATFORM_HOME of its own."
            ) from None
        working.root.mkdir(mode=0o700)
        # These hold only whole files that never change, so they are used where they are.
        for folder in (kept.cache, kept.corpora):
            folder.mkdir(exist_ok=True)
            (working.root / folder.name).symlink_to(folder)
        saved = SavedHome(working, FolderShelf(kept.root))
        saved.restore()
        threading.Thread(target=saved.keep_saving, daemon=True).start()
        stack.callback(saved.save)
        # The time limit's signal must not cut the last save short.
        stack.callback(signal.signal, signal.SIGTERM, signal.SIG_IGN)
        os.environ["PLATFORM_HOME"] = str(working.root)
        yield saved


@contextmanager
def _ray_on_every_node(nodes: int) -> Iterator[None]:
    with socket.create_server(("", 0)) as probe:
        port = probe.getsockname()[1]
    # The name and not its address, which on the node itself may be a loopback one.
    host = socket.gethostname()
    # srun hands the environment on, so the token is never written down.
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_ADDRESS=f"{host}:{port}")
    # Ray is ended only once the command has, so there is no work to wait for.
    os.environ["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] = "0"
    os.environ["PLATFORM_CLUSTER_NAME"] = f"slurm-{os.environ['SLURM_JOB_ID']}"
    head = ["--head", f"--port={port}", "--include-dashboard=false"]
    others = [f"--nodes={nodes - 1}", f"--ntasks={nodes - 1}", f"--exclude={os.environ['SLURMD_NODENAME']}"]
    srun = ["srun", *others, "--ntasks-per-node=1", "--whole", "--cpu-bind=none", "--export=ALL"]
    with ExitStack() as stack:
        processes = [stack.enter_context(_ray_node(head))]
        _wait_for_nodes(1, processes)
        processes.append(stack.enter_context(_ray_node([f"--address={os.environ['RAY_ADDRESS']}"], srun)))
        _wait_for_nodes(nodes, processes)
        yield


@contextmanager
def _ray_node(options: Sequence[str], launcher: Sequence[str] = ()) -> Iterator["subprocess.Popen[bytes]"]:
    """Ends only what it started. `ray stop` would end the Ray of the user's other jobs on the node too."""
    command = [*launcher, "sh", "-c", _UNTIL_INPUT_ENDS, "sh", *_RAY_START, *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        yield process


def _wait_for_nodes(count: int, processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    from speaker_platform.autoscaler_reports import live_nodes

    deadline = time.monotonic() + _JOIN_SECONDS
    while (joined := live_nodes(os.environ["RAY_ADDRESS"])) < count:
        if any(process.poll() is not None for process in processes):
            raise PlatformError("Ray did not start on every node; the lines above say why")
        if time.monotonic() > deadline:
            raise PlatformError(
                f"only {joined} of {count} nodes joined Ray in {_JOIN_SECONDS} s. "
                f"Each must be able to reach {os.environ['RAY_ADDRESS']}, and the other nodes on any port."
            )
        time.sleep(0.5)


def _run_command(words: Sequence[str]) -> int:
    with subprocess.Popen([Path(sys.executable).with_name("platform"), *words]) as command:
        # At the time limit the search stops as after Ctrl-C, so the next job resumes it.
        signal.signal(signal.SIGTERM, lambda number, frame: command.terminate())
        status = command.wait()
    # As a shell reports the end by a signal.
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(run_job(sys.argv[1:]))
    except (PlatformError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
