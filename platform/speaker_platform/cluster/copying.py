"""The laptop's end of copying files to and from the head. A folder on the head may be relative to the login's home."""

import json
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from speaker_platform.cluster import ssh, transfer
from speaker_platform.cluster.started import Cluster
from speaker_platform.errors import PlatformError


def differing(cluster: Cluster, folder: str, files: Mapping[str, Path], mirrored: Iterable[str] = ()) -> list[str]:
    """The names whose file the head's folder lacks, or has with another size or time.

    In the `mirrored` folders below it, the head also removes every file that is not among `files`.
    """
    request = {"stamps": {name: transfer.stamp(path) for name, path in files.items()}, "mirrored": list(mirrored)}
    answer = ssh.run(cluster, _head_end("compare", folder), given=json.dumps(request).encode())
    return json.loads(answer.splitlines()[-1])


def send(cluster: Cluster, folder: str, files: Mapping[str, Path]) -> None:
    """`files` maps the name that each is to have below the head's folder to the file here."""
    if files:
        # If the head hangs up, its own complaint says why.
        with ssh.connected(cluster, _head_end("receive", folder)) as (to_head, _), suppress(BrokenPipeError):
            transfer.pack(files, to_head)


def fetch(cluster: Cluster, folder: str, target: Path) -> list[str]:
    """Copies all the files below the head's folder, and returns their names."""
    damage = None
    with ssh.connected(cluster, _head_end("send", folder)) as (_, from_head):
        try:
            names = transfer.unpack(from_head, target)
        except tarfile.TarError as error:
            damage = error
    if damage:
        raise PlatformError(f"cannot bring back {folder} from {cluster}: {damage}. Does its login print something?")
    return names


def _head_end(action: str, folder: str) -> list[str]:
    return ssh.python_module(transfer.__name__, action, folder)
