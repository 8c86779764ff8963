"""How much of this machine the process may use. In a container or a SLURM job, that is less than the machine has."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# How the second and the first version of cgroups write "no limit".
_UNLIMITED = ("max", "-1")


def usable_cores() -> int:
    """The cores that the process may run on, or fewer if its cgroup has a quota of CPU time. At least one."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0] not in _UNLIMITED:
            quota, period = map(int, words)
            limits.append(quota // period)
    return max(1, min(limits))


def usable_memory() -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0] not in _UNLIMITED:
            limits.append(int(words[0]))
    return min(limits)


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
