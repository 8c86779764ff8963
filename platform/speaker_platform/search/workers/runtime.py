"""Starting Ray or joining a cluster, and how many workers a search should have there."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from speaker_platform.environment import NODE_VARIABLES, Environment, number_gpus_as_ray_does
from speaker_platform.errors import PlatformError
from speaker_platform.machine import usable_cores, usable_memory
from speaker_platform.preparation.head_files import FileServer, HeadFiles
from speaker_platform.search.workers.ray_internals import without_dashboard_process
from speaker_trainers.errors import first_line

# Each search on a cluster has a named actor that starts like this, which is how they count each other.
SEARCH_ACTOR_PREFIX = "speaker-platform-search-"
# Each running trial has a Tune actor on the driver's node, of about 180 MB.
MOST_TRIALS_AT_ONCE = 64
_MOST_CPU_WORKERS_PER_NODE = 16
# Only indexes and results pass through it; features are files.
_OBJECT_STORE_BYTES = 1 << 30
# The most of a small machine's memory that Ray's object store takes.
OBJECT_STORE_SHARE = 0.3


@dataclass(frozen=True)
class Hardware:
    """The most that a search may use."""

    cpus: int | None = None
    gpus: int | None = None
    # Bytes of features, on each machine or GPU.
    memory: int | None = None


@contextmanager
def ray_session(hardware: Hardware, search_id: str) -> Iterator[HeadFiles]:
    """Starts a Ray of its own, or joins the cluster of the applied environment. Yields the way to this node's files."""
    environment = Environment.current()
    environment.require_applied()
    number_gpus_as_ray_does()
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    address = environment.cluster_address
    try:
        if address is None:
            _start_here(hardware)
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


def _start_here(hardware: Hardware) -> None:
    import ray

    try:
        with without_dashboard_process():
            ray.init(
                address="local",
                num_cpus=min(hardware.cpus or usable_cores(), usable_cores()),
                object_store_memory=min(_OBJECT_STORE_BYTES, int(usable_memory() * OBJECT_STORE_SHARE)),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
    except Exception as error:  # Ray raises a bare Exception when its start times out, as on a busy machine.
        raise PlatformError(f"Ray did not start on this machine: {first_line(error)}") from error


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
        runtime_env = {"env_vars": NODE_VARIABLES}
        ray.init(address=address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False)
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
