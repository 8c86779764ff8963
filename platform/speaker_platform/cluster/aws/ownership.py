"""Whose a running cluster is. It belongs to whoever holds the private key that its head was started with."""

import subprocess
from pathlib import Path
from typing import Any

from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_CLUSTER_NAME, TAG_RAY_NODE_KIND

from speaker_platform.errors import PlatformError

Config = dict[str, Any]
# Only so that a colleague can be told whom to ask.
OWNER_TAG = "speaker-platform-started-by"


def running_head(config: Config, ec2: Any) -> Config | None:
    """As DescribeInstances gives it."""
    filters = {
        f"tag:{TAG_RAY_CLUSTER_NAME}": [config["cluster_name"]],
        f"tag:{TAG_RAY_NODE_KIND}": [NODE_KIND_HEAD],
        "instance-state-name": ["pending", "running"],
    }
    found = ec2.describe_instances(Filters=[{"Name": name, "Values": values} for name, values in filters.items()])
    return next((instance for each in found["Reservations"] for instance in each["Instances"]), None)


def key_of(head: Config, config: Config, ec2: Any) -> str:
    """The file of the head's private key. Without it, the cluster is somebody else's, and that is an error."""
    name = head.get("KeyName")
    path = config["auth"].get("ssh_private_key") or f"~/.ssh/{name}.pem"
    file = Path(path).expanduser()
    if file.is_file() and not is_another_key(file, name, ec2):
        return str(file)
    starter = next((tag["Value"] for tag in head["Tags"] if tag["Key"] == OWNER_TAG), "somebody")
    raise PlatformError(
        f"cluster_name: {starter} started a cluster named {config['cluster_name']} in {config['provider']['region']} "
        f"on {head['LaunchTime']:%Y-%m-%d}, and its key is not in {path} here. Choose another name, or if the cluster "
        "is yours, copy the key from the machine that started it."
    )


def is_another_key(file: Path, name: str | None, ec2: Any) -> bool:
    """Whether EC2's key pair of that name is known not to be the file's. Ray names the files alike in every region."""
    pairs = ec2.describe_key_pairs(Filters=[{"Name": "key-name", "Values": [name or ""]}], IncludePublicKey=True)
    try:
        public = subprocess.run(["ssh-keygen", "-y", "-P", "", "-f", file], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return any(pair["PublicKey"].split()[1] != public.stdout.split()[1] for pair in pairs["KeyPairs"])
