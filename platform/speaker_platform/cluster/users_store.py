"""The MLflow store that the user has named with MLFLOW_TRACKING_URI. It comes before the head's own."""

import ipaddress
import os
import urllib.parse

from speaker_platform.cluster.started import Cluster
from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError

_TRACKING, _REGISTRY = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"
# What MLflow's client needs for a server, except files of certificates, which the head would not have.
_PASSED_ON = (
    _TRACKING,
    _REGISTRY,
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_INSECURE_TLS",
    "MLFLOW_S3_ENDPOINT_URL",
)
_TUNNELS = "tunnels"


def note_tunnel(cluster: Cluster, address: str) -> None:
    """Users give this address to the Python API, and it then means the head's store and no other."""
    (cluster.folder / _TUNNELS).mkdir(exist_ok=True)
    (cluster.folder / _TUNNELS / str(urllib.parse.urlsplit(address).port)).touch()


def named_by_user(cluster: Cluster) -> bool:
    uri = Environment.current().tracking_uri
    if not uri:
        return False
    is_tunnel = _is_on_loopback(uri) and (cluster.folder / _TUNNELS / uri.rstrip("/").rpartition(":")[2]).is_file()
    return not is_tunnel


def environment_for_head(cluster: Cluster, *, is_needed: bool) -> dict[str, str]:
    """The variables that make a command on the head use the user's store. Empty if that is to use its own.

    The head cannot reach a store on the laptop. That is an error if the store `is_needed` by the command.
    """
    if not named_by_user(cluster):
        return {}
    for name in (_TRACKING, _REGISTRY):
        uri = os.environ.get(name)
        if uri and (not uri.startswith(("http://", "https://")) or _is_on_loopback(uri)):
            if not is_needed:
                return {}
            raise PlatformError(
                f"{name} names a store that {cluster} cannot use; it needs an MLflow server that its head can reach. "
                f"Unset {name} to use the head's own store, or pass --local to work on this machine."
            )
    return {name: os.environ[name] for name in _PASSED_ON if os.environ.get(name)}


def _is_on_loopback(uri: str) -> bool:
    try:
        host = urllib.parse.urlsplit(uri).hostname or ""
        return (
            host == "localhost" or ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
        )
    except ValueError:
        return False
