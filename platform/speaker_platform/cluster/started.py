"""The clusters that `ray up` started from this machine. Finding one reads a local file and nothing else."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

_RECORD = "head.json"
_PROVIDER = "provider.json"


@dataclass(frozen=True)
class Cluster:
    """A cluster that is up, and how to reach its head."""

    name: str
    is_cloud: bool
    user: str
    host: str
    key: str | None = None
    proxy_command: str | None = None
    # The login's home directory on the head.
    head_home: str = ""

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    def __str__(self) -> str:
        return f"the cluster {self.name} ({self.user}@{self.host})"

    def remember(self) -> None:
        from speaker_platform.files import write_atomically

        write_atomically(self.folder / _RECORD, json.dumps(asdict(self)).encode())

    def forget(self) -> None:
        (self.folder / _RECORD).unlink(missing_ok=True)


def named(name: str) -> Cluster | None:
    record = folder_of(name) / _RECORD
    return _read(record) if record.exists() else None


def latest() -> Cluster | None:
    records = list(folder_of("").glob(f"*/{_RECORD}"))
    return _read(max(records, key=lambda record: record.stat().st_mtime_ns)) if records else None


def described_by(file: Path) -> Cluster:
    import yaml

    try:
        name = str(yaml.safe_load(file.read_bytes())["cluster_name"])
    except yaml.YAMLError as error:
        raise PlatformError(f"{file} is not valid YAML: {error}") from error
    except (KeyError, TypeError) as error:
        raise PlatformError(f"{file} is not a cluster file: it has no cluster_name") from error
    if cluster := named(name):
        return cluster
    raise PlatformError(f"the cluster {name} has not been started from here. Run `ray up {file}`.")


def remember_provider(name: str, provider: dict[str, Any]) -> None:
    """The `provider` section that `ray up` used, without any credentials in it."""
    from speaker_platform.files import write_atomically

    kept = {key: value for key, value in provider.items() if key != "aws_credentials"}
    write_atomically(folder_of(name) / _PROVIDER, json.dumps(kept).encode())


def remembered_provider(name: str) -> dict[str, Any] | None:
    record = folder_of(name) / _PROVIDER
    return json.loads(record.read_bytes()) if record.exists() else None


def folder_of(name: str) -> Path:
    return Home.from_environment().root / "clusters" / name


def _read(record: Path) -> Cluster:
    try:
        return Cluster(**json.loads(record.read_bytes()))
    except (ValueError, TypeError) as error:
        raise PlatformError(f"{record} is damaged: {error}. Run `ray up` again, with --no-restart.") from error
