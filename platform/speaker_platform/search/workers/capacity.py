"""How many workers a search should have, and of what kind."""

from dataclasses import dataclass

import ray

from speaker_platform.search.workers.runtime import SEARCH_ACTOR_PREFIX, Hardware

# Each running trial has a Tune actor on the driver's node, of about 180 MB.
MOST_TRIALS_AT_ONCE = 64
_MOST_CPU_WORKERS_PER_NODE = 16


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
