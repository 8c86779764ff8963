"""Where things are on a cluster's machines, and the cluster file as `ray up` left it on the head.

Paths start at the login's home. node.sh and the cluster files use the same ones.
"""

import json
from pathlib import Path
from typing import Any

NODE_SCRIPT = "speaker-platform/code/platform/speaker_platform/cluster/node.sh"
HF_TOKEN = "speaker-platform/hf_token"
UPLOADS = "speaker-platform/uploads"
REQUESTS = "speaker-platform/requests"
# What `ray up` leaves on the head: the cluster file with every default filled in.
LAUNCHED_CONFIG = "ray_bootstrap_config.yaml"
# In the head's platform home, while saving fails: the reason.
SAVE_PROBLEM = "save-problem.txt"

# Both on loopback. Not MLflow's usual 5000, which a `platform ui` on the same machine would take.
MLFLOW_PORT = 5055
DASHBOARD_PORT = 8265
DASHBOARD = f"http://127.0.0.1:{DASHBOARD_PORT}"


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
    workers: list[int] = []
    for name, node_type in types.items():
        workers += [gpus[name]] * node_type["max_workers"]
    workers.sort(reverse=True)
    return int(gpus[config["head_node_type"]] + sum(workers[: config["max_workers"]]))
