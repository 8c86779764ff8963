"""Copies files between the laptop and the head, as tar streams over SSH.

`differing`, `send` and `fetch` are the laptop's end. Run as a module, this file is the head's end. A folder on the
head may be relative to the login's home.

rsync would do this, but the one that macOS brings cannot be given a path safely. Here no path meets a shell.
"""

import json
import os
import shutil
import sys
import tarfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from speaker_platform.cluster import ssh
from speaker_platform.cluster.started import Cluster
from speaker_platform.errors import PlatformError

# A file's size, and the second in which it was last changed. Files that agree in both count as equal.
Stamp = list[int]
_BUFFER_BYTES = 1 << 20


def differing(cluster: Cluster, folder: str, files: Mapping[str, Path], mirrored: Iterable[str] = ()) -> list[str]:
    """The names whose file the head's folder lacks, or has with another size or time.

    In the `mirrored` folders below it, the head also removes every file that is not among `files`.
    """
    request = {"stamps": {name: stamp(path) for name, path in files.items()}, "mirrored": list(mirrored)}
    answer = ssh.run(cluster, _head_end("compare", folder), given=json.dumps(request).encode())
    return json.loads(answer.splitlines()[-1])


def send(cluster: Cluster, folder: str, files: Mapping[str, Path]) -> None:
    """`files` maps the name that each is to have below the head's folder to the file here."""
    if files:
        # If the head hangs up, its own complaint says why.
        with ssh.connected(cluster, _head_end("receive", folder)) as (to_head, _), suppress(BrokenPipeError):
            pack(files, to_head)


def fetch(cluster: Cluster, folder: str, target: Path) -> list[str]:
    """Copies all the files below the head's folder, and returns their names."""
    damage = None
    with ssh.connected(cluster, _head_end("send", folder)) as (_, from_head):
        try:
            names = unpack(from_head, target)
        except tarfile.TarError as error:
            damage = error
    if damage:
        raise PlatformError(f"cannot bring back {folder} from {cluster}: {damage}. Does its login print something?")
    return names


def _head_end(action: str, folder: str) -> list[str]:
    return ssh.python_module(__name__, action, folder)


def files_below(path: Path) -> Iterator[Path]:
    """The file itself, or all the files in a folder. Links are followed, except those back to a folder above."""
    if not path.is_dir():
        yield path
        return
    pending = [(path, {path.resolve()})]
    while pending:
        folder, above = pending.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_file():
                    yield Path(entry.path)
                elif entry.is_dir() and (target := Path(entry.path).resolve()) not in above:
                    pending.append((Path(entry.path), above | {target}))


def stamp(path: Path) -> Stamp | None:
    """None if this login cannot see such a file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_size, int(status.st_mtime)]


def pack(files: Mapping[str, Path], stream: IO[bytes]) -> None:
    """`files` maps the name that each is to have, below the other end's folder, to the file here."""
    with tarfile.open(fileobj=stream, mode="w|", bufsize=_BUFFER_BYTES) as archive:
        for name, path in files.items():
            with path.open("rb") as file:
                status, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
                member.size, member.mtime = status.st_size, int(status.st_mtime)
                archive.addfile(member, file)


def unpack(stream: IO[bytes], folder: Path) -> list[str]:
    """Returns the names. Each file appears whole or not at all, so a broken copy goes on where it stopped."""
    names = []
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content is None or Path(member.name).is_absolute() or ".." in Path(member.name).parts:
                raise tarfile.TarError(f"{member.name} is not a file below {folder}")
            _write(content, folder / member.name, member.mtime)
            names.append(member.name)
    return names


def _write(content: IO[bytes], path: Path, changed: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            shutil.copyfileobj(content, file, _BUFFER_BYTES)
        os.utime(partial, (changed, changed))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _differing(folder: Path, stamps: Mapping[str, Stamp]) -> list[str]:
    return [name for name, expected in stamps.items() if stamp(folder / name) != expected]


def _remove_others(folder: Path, mirrored: str, kept: Iterable[str]) -> None:
    """Leaves only the kept files in `mirrored`, and no empty folder, which a reader could take for a speaker."""
    wanted = {folder / name for name in kept}
    if (folder / mirrored).is_file():
        (folder / mirrored).unlink()
    for parent, _, names in os.walk(folder / mirrored, topdown=False):
        for path in (Path(parent, name) for name in names):
            if path not in wanted:
                path.unlink()
        if not any(Path(parent).iterdir()):
            Path(parent).rmdir()
    (folder / mirrored).mkdir(parents=True, exist_ok=True)


def _serve(action: str, folder: Path) -> None:
    if action == "receive":
        unpack(sys.stdin.buffer, folder)
    elif action == "send":
        pack({str(path.relative_to(folder)): path for path in files_below(folder)}, sys.stdout.buffer)
    else:
        request = json.load(sys.stdin)
        for mirrored in request["mirrored"]:
            _remove_others(folder, mirrored, request["stamps"])
        # On a line of its own, after whatever the login prints.
        print("\n" + json.dumps(_differing(folder, request["stamps"])))


if __name__ == "__main__":
    try:
        _serve(sys.argv[1], Path(sys.argv[2]))
    except (OSError, tarfile.TarError) as error:
        sys.exit(f"error: {error}")
