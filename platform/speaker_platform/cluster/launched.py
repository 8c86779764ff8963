"""The cluster file as `ray up` left it on the head."""

import json
from pathlib import Path
from typing import Any

from speaker_platform.cluster.layout import LAUNCHED_CONFIG, MLFLOW_PORT


def launched_config() -> dict[str, Any]:
    return json.loads((Path.home() / LAUNCHED_CONFIG).read_bytes())


def head_environment(config: dict[str, Any]) -> dict[str, str]:
    """What makes a command on the head use the cluster and its MLflow server."""
    return {
        "RAY_ADDRESS": "auto",
        "PLATFORM_CLUSTER_NAME": config["cluster_name"],
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{MLFLOW_PORT}",
        "PLATFORM_CLUSTER_GPUS": str(_most_gpus(config)),
    }


def _most_gpus(config: dict[str, Any]) -> int:
    types = config["available_node_types"]
    gpus = {name: each["resources"].get("GPU", 0) for name, each in types.items()}
    workers = sorted((gpus[name] for name, each in types.items() for _ in range(each["max_workers"])), reverse=True)
    return int(gpus[config["head_node_type"]] + sum(workers[: config["max_workers"]]))
