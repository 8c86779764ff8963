"""A cluster of one's own machines, reached over SSH."""

from pathlib import Path

from ray.autoscaler._private.local.config import prepare_local
from ray.autoscaler._private.local.node_provider import LocalNodeProvider

from speaker_platform.cluster.launching import Config, Launching


class Provider(Launching, LocalNodeProvider):
    ray_type = "local"
    is_cloud = False

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        provider, auth = config["provider"], config["auth"]
        required = {"provider": ("head_ip", "worker_ips"), "auth": ("ssh_user", "ssh_private_key")}
        if absent := [f"{part}.{key}" for part, keys in required.items() for key in keys if key not in config[part]]:
            return [f"{place}: is missing" for place in absent]
        problems, machines = [], [provider["head_ip"], *provider["worker_ips"]]
        if len(set(machines)) < len(machines):
            problems.append("provider.worker_ips: name each machine once, and leave the head out")
        if not Path(auth["ssh_private_key"]).expanduser().is_file():
            problems.append(f"auth.ssh_private_key: {auth['ssh_private_key']} does not exist")
        return problems

    @classmethod
    def completed(cls, config: Config) -> Config:
        # Ray's schema wants node types of an external provider, and Ray makes its own for a list of machines.
        listed = {key: value for key, value in config.items() if key != "available_node_types"}
        workers = min(config["max_workers"], len(config["provider"]["worker_ips"]))
        return prepare_local({**listed, "min_workers": workers, "max_workers": workers})[0]
