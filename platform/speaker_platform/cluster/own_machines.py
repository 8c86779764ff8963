"""A cluster of one's own machines, reached over SSH."""

import socket
from pathlib import Path

from ray.autoscaler._private.local.config import prepare_local
from ray.autoscaler._private.local.node_provider import LocalNodeProvider

from speaker_platform.cluster.cluster_file import unfilled_places
from speaker_platform.cluster.launching import Config, Launching
from speaker_platform.errors import PlatformError


class Provider(Launching, LocalNodeProvider):
    """The node provider that cluster-ssh.yaml names: Ray's own for a list of machines, with the platform's checks."""

    ray_type = "local"
    is_cloud = False
    # The machines are running already.
    boot_seconds = 0
    ssh_advice = "Check its address, auth.ssh_user and that it accepts auth.ssh_private_key without a passphrase."

    @classmethod
    def problems(cls, config: Config) -> list[str]:
        provider, auth = config["provider"], config["auth"]
        required = {"provider": ("head_ip", "worker_ips"), "auth": ("ssh_user", "ssh_private_key")}
        if absent := [f"{part}.{key}" for part, keys in required.items() for key in keys if key not in config[part]]:
            return [f"{place}: is missing" for place in absent]
        if not isinstance(provider["worker_ips"], list):
            return ["provider.worker_ips: must be a list, such as [10.0.0.2, 10.0.0.3]"]
        machines = [provider["head_ip"], *provider["worker_ips"]]
        problems = []
        # Ray looks up the head's address here, and fails with a traceback.
        if not provider.get("external_head_ip") and not _resolves(str(provider["head_ip"])):
            problems.append(f"provider.head_ip: no machine is named {provider['head_ip']}")
        if len(set(machines)) < len(machines):
            problems.append("provider.worker_ips: name each machine once, and leave the head out")
        if not Path(auth["ssh_private_key"]).expanduser().is_file():
            problems.append(f"auth.ssh_private_key: {auth['ssh_private_key']} does not exist")
        return problems

    @classmethod
    def located(cls, config: Config) -> Config:
        if places := unfilled_places(config):
            raise PlatformError(
                f"the cluster was not started from here, so fill in {', '.join(places)} to say which machines are meant"
            )
        return cls.completed(config)

    @classmethod
    def completed(cls, config: Config) -> Config:
        # Ray's schema wants node types of an external provider, and Ray makes its own for a list of machines.
        listed = {key: value for key, value in config.items() if key != "available_node_types"}
        workers = min(config["max_workers"], len(config["provider"]["worker_ips"]))
        return prepare_local({**listed, "min_workers": workers, "max_workers": workers})[0]


def _resolves(host: str) -> bool:
    try:
        socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return False
    return True
