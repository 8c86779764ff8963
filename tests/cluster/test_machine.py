"""A process's share of a machine, with made-up cgroups and mounts."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from speaker_platform import machine
from speaker_platform.cli.main import main
from speaker_platform.files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and affinity are Linux's")

SLURM_V2 = {
    "own": "0::/slurm/job_7/step_0",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_7/memory.max": "3000",
    "slurm/cpu.max": "350000 100000",
}
CONTAINER_V1 = {
    "own": "4:memory:/pods/7\n2:cpu,cpuacct:/pods/7\n1:name=systemd:/",
    "memory/memory.limit_in_bytes": "3000",
    "cpu/cpu.cfs_quota_us": "350000",
    "cpu/cpu.cfs_period_us": "100000",
}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    for name in ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.mark.parametrize("files", [SLURM_V2, CONTAINER_V1])
def test_the_tightest_limit_of_a_cgroup_or_one_above_it_holds(cgroups, files):
    for name, text in files.items():
        write_atomically(cgroups / name, text.encode())
    assert (machine.usable_cores(), machine.usable_memory()) == (3, 3000)


def test_without_a_cgroup_the_affinity_or_the_jobs_share_holds(cgroups, monkeypatch):
    assert (machine.usable_cores(), machine.usable_memory()) == (6, psutil.virtual_memory().total)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert (machine.usable_cores(), machine.usable_memory()) == (4, 100 << 20)


def test_a_search_keeps_sqlite_off_a_network_file_system(laptop, monkeypatch, capsys):
    kinds = {"/": "ext4", str(laptop): "nfs4", str(laptop / "local"): "fuse.gocryptfs"}
    mounts = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (laptop / "link").symlink_to(laptop / "local")
    assert machine.network_file_system(laptop / "link/home") is None

    assert main(["search", "demo", "--demo-speakers", "40", "--demo-clips", "1"]) == 1
    assert "is on nfs4, a network file system" in capsys.readouterr().err
    assert not list(laptop.rglob("mlflow.db")) and not list(laptop.rglob("journal.jsonl"))
