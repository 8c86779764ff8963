"""Preparation never makes a cluster rent a GPU machine for its CPUs."""

from unittest.mock import Mock

import pytest
import ray
from ray.data._internal import cluster_autoscaler

from speaker_platform.preparation import ray_data


def test_ray_datas_own_requests_for_machines_are_sent_empty():
    assert cluster_autoscaler.DEFAULT_CLUSTER_AUTOSCALER_VERSION == "RATE_BASED"
    coordinator = Mock()
    scaler = cluster_autoscaler.RateBasedClusterAutoscaler(
        [], "test", utility_calculator=Mock(), autoscaling_coordinator=coordinator
    )

    def requested():
        scaler._send_resource_request([{"CPU": 1}])
        return coordinator.request_resources.call_args.kwargs["resources"]

    with ray_data.without_renting_machines():
        assert requested() == []
    assert requested() == [{"CPU": 1}]


@pytest.mark.parametrize(
    ("startable_gpus", "free_cpus", "cap", "tasks"),
    [(4, 6, None, 6), (4, 6, 2, 2), (4, 0, None, 1), (0, 6, None, None)],
)
def test_tasks_do_not_queue_for_cpus_where_that_would_start_a_gpu(monkeypatch, startable_gpus, free_cpus, cap, tasks):
    monkeypatch.setattr(ray_data, "most_gpus", lambda: startable_gpus)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 8})
    monkeypatch.setattr(ray, "available_resources", lambda: {"CPU": free_cpus})
    assert ray_data.cpu_tasks(cap).size == tasks
