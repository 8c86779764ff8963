"""The clusters that `ray up` started from this machine. Finding one reads a local file and nothing else."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

_RECORD = "head.json"


@dataclass(frozen=True)
class Cluster:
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
        return _folder(self.name)

    def __str__(self) -> str:
        return f"the cluster {self.name} ({self.user}@{self.host})"

    def remember(self) -> None:
        from speaker_platform.files import write_atomically

        write_atomically(self.folder / _RECORD, json.dumps(asdict(self)).encode())

    def forget(self) -> None:
        (self.folder / _RECORD).unlink(missing_ok=True)


def named(name: str) -> Cluster | None:
    record = _folder(name) / _RECORD
    return _read(record) if record.exists() else None


def latest() -> Cluster | None:
    records = list(_folder("").glob(f"*/{_RECORD}"))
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


def _folder(name: str) -> Path:
    return Home.from_environment().root / "clusters" / name


def _read(record: Path) -> Cluster:
    try:
        return Cluster(**json.loads(record.read_bytes()))
    except (ValueError, TypeError) as error:
        raise PlatformError(f"{record} is damaged: {error}. Run `ray up` again, with --no-restart.") from error
