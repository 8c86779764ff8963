"""How many workers a search should have, and of what kind."""

import math
import os
from dataclasses import dataclass

import ray

from speaker_platform.search.workers.runtime import SEARCH_ACTOR_PREFIX, Hardware

LANES_PER_GPU = 8
# Each running trial has a Tune actor on the driver's node, of about 180 MB.
MOST_TRIALS_AT_ONCE = 64
_MOST_CPU_WORKERS_PER_NODE = 16


@dataclass(frozen=True)
class WorkerKind:
    device: str
    lanes: int
    cores: int


@dataclass(frozen=True)
class Capacity:
    kind: WorkerKind
    workers: int
    # How many share a machine's memory budget. A GPU has one to itself.
    sharing: int


def capacity(hardware: Hardware) -> Capacity:
    """GPUs if the cluster has or can start any, else CPUs. Searches on one cluster take equal shares."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    # An autoscaling cluster says how many GPUs it can start; asking for them is what starts them.
    gpus = max(int(sum(node.get("GPU", 0) for node in nodes)), int(os.environ.get("PLATFORM_CLUSTER_GPUS") or 0))
    if gpus and hardware.gpus != 0:
        kind, devices, most = WorkerKind("cuda", LANES_PER_GPU, 0), gpus, hardware.gpus
        sharing = 1
    else:
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
        cores = max(1, min(*cpus, hardware.cpus or max(cpus)) // _MOST_CPU_WORKERS_PER_NODE)
        kind, devices = WorkerKind("cpu", 1, cores), sum(count // cores for count in cpus)
        most = hardware.cpus and hardware.cpus // cores
        sharing = min(max(cpus) // cores, most or devices)
    actors = ray.util.list_named_actors(all_namespaces=True)
    searches = max(1, sum(actor["name"].startswith(SEARCH_ACTOR_PREFIX) for actor in actors))
    share = max(1, math.floor(devices / searches))
    return Capacity(kind, min(share, most or share, MOST_TRIALS_AT_ONCE), sharing)
