"""Starting Ray or joining a cluster, and how many workers a search should have there."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from speaker_platform.errors import PlatformError
from speaker_platform.machine import usable_cores, usable_memory
from speaker_platform.preparation.head_files import FileServer, HeadFiles
from speaker_platform.search.workers.ray_internals import without_dashboard_process

# Each search on a cluster has a named actor that starts like this, which is how they count each other.
SEARCH_ACTOR_PREFIX = "speaker-platform-search-"
# Each running trial has a Tune actor on the driver's node, of about 180 MB.
MOST_TRIALS_AT_ONCE = 64
_MOST_CPU_WORKERS_PER_NODE = 16
# Only indexes and results pass through it; features are files.
_OBJECT_STORE_BYTES = 1 << 30
# The most of a small machine's memory that Ray's object store takes.
OBJECT_STORE_SHARE = 0.3
# For the process that starts Ray on a machine, from which the workers inherit it.
NODE_ENVIRONMENT = {
    # Ray would lower its workers' priority by 15, so any other busy program would starve them.
    "RAY_worker_niceness": "0",
    # Tasks that ask for no GPU see none, so that `--gpus` holds.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Never written to disk. Ray reads it once per process.
_LOCAL_TOKEN = secrets.token_hex(32)


@dataclass(frozen=True)
class Hardware:
    """The most that a search may use."""

    cpus: int | None = None
    gpus: int | None = None
    # Bytes of features, on each machine or GPU.
    memory: int | None = None


def cluster_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def number_gpus_as_ray_does() -> None:
    """Ray numbers GPUs as nvidia-smi does, and CUDA by their speed. Numbers that the user gave keep their meaning."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


def configure_ray() -> None:
    """Must run before Ray is imported."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    number_gpus_as_ray_does()
    os.environ.update(
        NODE_ENVIRONMENT,
        # After a shutdown, a stray call must not start a new Ray, which would come with the dashboard's process.
        RAY_ENABLE_AUTO_CONNECT="0",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        # The journal is the record; Tune's snapshots would only cost time.
        TUNE_GLOBAL_CHECKPOINT_S="1000000000",
        TUNE_MAX_PENDING_TRIALS_PG="64",
        TUNE_PLACEMENT_GROUP_CLEANUP_DISABLED="1",
    )
    if cluster_address() is None:
        # Despite its name, this is what keeps every listener on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_LOCAL_TOKEN)


@contextmanager
def ray_session(hardware: Hardware, search_id: str) -> Iterator[HeadFiles]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    address = cluster_address()
    try:
        if address is None:
            with without_dashboard_process():
                ray.init(
                    address="local",
                    num_cpus=min(hardware.cpus or usable_cores(), usable_cores()),
                    object_store_memory=min(_OBJECT_STORE_BYTES, int(usable_memory() * OBJECT_STORE_SHARE)),
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            _give_sigterm_back()
            yield HeadFiles()
            return
        _join(address)
        _give_sigterm_back()
        node_id = ray.get_runtime_context().get_node_id()
        server = ray.remote(FileServer).options(
            name=f"{SEARCH_ACTOR_PREFIX}{search_id}",
            num_cpus=0,
            max_concurrency=16,
            max_restarts=-1,
            max_task_retries=3,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        )
        yield HeadFiles(server.remote(), node_id)
    finally:
        ray.shutdown()


def _give_sigterm_back() -> None:
    """Ray's native code treats SIGTERM as a crash: it calls Python's handler, but aborts the process 3 s later.

    That can be too soon to close the journal and MLflow's runs. Setting the handler again displaces Ray's.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _join(address: str) -> None:
    import ray

    try:
        if "://" in address:
            raise ValueError("give the head's HOST:PORT or `auto`, and run on one of the cluster's machines")
        if address != "auto":
            # Ray would retry an address where nothing listens for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        # The cluster may have been started with a plain `ray start`.
        environment = {"env_vars": NODE_ENVIRONMENT}
        ray.init(address=address, runtime_env=environment, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise PlatformError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


@dataclass(frozen=True)
class WorkerKind:
    """What a worker asks Ray for: a GPU and no cores, or some cores."""

    device: str
    cores: int


@dataclass(frozen=True)
class Capacity:
    """One search's share of the cluster."""

    kind: WorkerKind
    workers: int
    # How many share a machine's memory budget. A GPU has one to itself.
    sharing: int


def capacity(hardware: Hardware, gpus: int) -> Capacity:
    """On the `gpus` that can be used, if any, else on CPUs. Searches on one cluster take equal shares."""
    import ray

    if gpus:
        kind, devices, most, sharing = WorkerKind("cuda", 0), gpus, hardware.gpus, 1
    else:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
        cores = max(1, min(*cpus, hardware.cpus or max(cpus)) // _MOST_CPU_WORKERS_PER_NODE)
        kind, devices = WorkerKind("cpu", cores), sum(count // cores for count in cpus)
        most = hardware.cpus and hardware.cpus // cores
        sharing = min(max(cpus) // cores, most or devices)
    actors = ray.util.list_named_actors(all_namespaces=True)
    searches = max(1, sum(actor["name"].startswith(SEARCH_ACTOR_PREFIX) for actor in actors))
    share = max(1, devices // searches)
    return Capacity(kind, min(share, most or share, MOST_TRIALS_AT_ONCE), sharing)
