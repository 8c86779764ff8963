"""This machine as the process has it. In a container or a SLURM job, it may use only part of the cores and memory."""

import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

# `platform doctor` warns below this. The default space's encoders and a small corpus's features take about half of it.
LEAST_FREE_DISK_BYTES = 5 * 10**9
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# How the second and the first version of cgroups write "no limit".
_UNLIMITED = ("max", "-1")
# How the names of such file systems start, after any "fuse.".
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afp", "afs", "lustre", "ceph", "beegfs", "gpfs", "panfs", "wekafs", "glusterfs"),
    *("sshfs", "s3fs", "gcsfuse", "blobfuse", "rclone", "juicefs", "mountpoint-s3"),
)


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if its cgroup has a quota of CPU time. At least one."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    limits = [len(os.sched_getaffinity(0))]
    # Not every SLURM site confines a job to its share.
    if allotted := os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(allotted))
    for folder in _cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0] not in _UNLIMITED:
            quota, period = map(int, words)
            limits.append(quota // period)
    return max(1, min(limits))


def usable_memory() -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    # Zero asks SLURM for all of the node's memory.
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append(megabytes << 20)
    for folder in _cgroup_folders("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0] not in _UNLIMITED:
            limits.append(int(words[0]))
    return min(limits)


def network_file_system(path: Path) -> str | None:
    """The kind of network file system that the path is on, such as "nfs4", or None if it is on a local disk."""
    path = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if nearest and nearest.fstype.removeprefix("fuse.").startswith(_NETWORK_FILE_SYSTEMS):
        return nearest.fstype
    return None


def is_listening(port: int) -> bool:
    """Whether a server accepts connections on this port of the loopback address."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's cgroup and those above it. Ray reads only the topmost, and SLURM sets its limits further down."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root = _CGROUP_ROOT
        elif controller in controllers.split(","):
            root = _CGROUP_ROOT / controller
        else:
            continue
        below_root = Path(group).relative_to("/")
        yield from (root / folder for folder in (below_root, *below_root.parents))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
