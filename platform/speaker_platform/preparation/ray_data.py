"""Ray Data, set up for work that is handed to it as a list."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray.data

from speaker_platform.autoscaling import most_gpus


def as_row(item: object) -> dict[str, bytes]:
    return {"item": pickle.dumps(item)}


def item_of(row: dict[str, Any]) -> Any:
    return pickle.loads(row["item"])


def dataset_of(items: Sequence[object]) -> ray.data.Dataset:
    """Each item is a task of its own."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    return ray.data.from_items([as_row(item) for item in items], override_num_blocks=len(items))


def cpu_tasks(most: int | None) -> ray.data.TaskPoolStrategy:
    """Where a task that waits for a CPU would make the cluster start a GPU machine, only the free CPUs are used."""
    if most_gpus() > ray.cluster_resources().get("GPU", 0):
        free = max(1, int(ray.available_resources().get("CPU", 0)))
        most = min(most or free, free)
    return ray.data.TaskPoolStrategy(size=most)


@contextmanager
def without_renting_machines() -> Iterator[None]:
    """Keeps Ray Data from asking the cluster for more CPUs, which on the default cluster come only with a GPU.

    It has no option for that. Its requests also claim its share of the machines that are up, so they are sent empty.
    tests/preparation/test_ray_data.py guards this private method.
    """
    from ray.data._internal.cluster_autoscaler import RateBasedClusterAutoscaler

    send = RateBasedClusterAutoscaler._send_resource_request
    with mock.patch.object(RateBasedClusterAutoscaler, "_send_resource_request", lambda self, bundles: send(self, [])):
        yield
