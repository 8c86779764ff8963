"""Waiting for machines: the rules with a set clock, and a real head whose cloud launches nothing."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from commands import quiet_port
from speaker_platform import autoscaling
from speaker_platform.autoscaler_reports import AutoscalerLogs, Report, SetupFailure
from speaker_platform.errors import PlatformError

TESTS = Path(__file__).parents[1]
NO_QUOTA = Report(failures=("a worker cannot be launched: no quota",))


class Cluster:
    def __init__(self, monkeypatch):
        self.now, self.report, self.resources, self.said = 0, Report(), {"CPU": 8}, []
        monkeypatch.setattr(autoscaling, "AutoscalerReports", lambda: self)
        monkeypatch.setattr(autoscaling, "_joined", lambda resource: self.resources.get(resource, 0))
        self.wait = autoscaling.MachineWait(self.said.append, "GPU", clock=lambda: self.now)

    def read(self):
        return self.report

    def spend(self, minutes, report):
        self.report = report
        for _ in range(60 * minutes):
            self.now += 1
            self.wait.waiting()


@pytest.fixture
def cluster(monkeypatch):
    return Cluster(monkeypatch)


def test_a_failure_is_said_at_once_and_ends_the_wait_after_three_minutes(cluster):
    cluster.spend(3, NO_QUOTA)
    assert cluster.said == ["Waiting for a machine, but a worker cannot be launched: no quota."]
    with pytest.raises(PlatformError, match=r"no machine with a GPU .*: no quota\. .*--gpus 0"):
        cluster.spend(1, NO_QUOTA)


def test_devices_that_other_searches_hold_are_waited_for(cluster):
    cluster.resources["GPU"] = 1
    cluster.spend(90, NO_QUOTA)
    assert len(cluster.said) == 1


def test_one_failed_set_up_is_forgiven_but_a_second_is_not(cluster):
    cluster.spend(8, Report(starting=1, failures=("no disk",)))
    with pytest.raises(PlatformError, match="still no disk"):
        cluster.spend(1, Report(starting=1, failures=("no disk", "still no disk")))


def test_a_machine_that_never_comes_ends_the_wait_and_one_that_comes_resets_it(cluster):
    cluster.spend(19, Report(starting=1))
    cluster.wait.satisfied()
    cluster.spend(19, Report(starting=1))
    with pytest.raises(PlatformError, match="still starting"):
        cluster.spend(2, Report(starting=1))


def test_a_failed_set_up_is_told_in_the_words_of_its_command_or_of_ssh(tmp_path):
    at = "2027-01-02 16:26:35,231\t"
    failed = f"{at}ERR updater.py:185 -- \x1b[31mNew status: \x1b[1mupdate-failed\x1b[22m\n"
    failed += f"{at}ERR updater.py:199 -- Full traceback: Traceback\n  File x\n{at}ERR -- Error message: SSH failed.\n"
    command = "Preparing (0/177)\r\x1b[2Kerror: no space left\r\n"
    command += f"{at}INFO log_timer.py:25 -- NodeUpdater: i-1: Setup commands failed [LogTimer=1424ms]\n"
    complaints = "ssh: connect to host 10.0.0.2 port 22: No route to host\r\nShared connection to 10.0.0.3 closed.\r\n"
    unreached = f"{at}INFO log_timer.py:25 -- NodeUpdater: i-0: Applied config abc  [LogTimer=300000ms]\n"
    (tmp_path / "monitor.out").write_text(unreached + failed + command + failed)
    (tmp_path / "monitor.err").write_text(complaints)
    assert AutoscalerLogs(tmp_path).setup_failures() == [
        SetupFailure("i-0", "ssh: connect to host 10.0.0.2 port 22: No route to host"),
        SetupFailure("i-1", "error: no space left"),
    ]
    assert AutoscalerLogs(tmp_path, from_now_on=True).setup_failures() == []


DRIVER = """
import json, os, time, ray
from speaker_platform.autoscaler_reports import live_nodes
from speaker_platform.autoscaling import MachineWait
from speaker_platform.errors import PlatformError

while not live_nodes(os.environ["RAY_ADDRESS"]):
    time.sleep(0.2)
ray.init(log_to_driver=False)
seen = {"said": [], "cores": ray.cluster_resources()["CPU"]}
wanted = ray.remote(num_gpus=1)(lambda: None).remote()
wait = MachineWait(seen["said"].append, "GPU")
seen["priority"] = ray.get(ray.remote(lambda: os.nice(0)).remote())
try:
    while True:
        wait.waiting()
        time.sleep(0.2)
except PlatformError as error:
    with open("seen.json", "w") as file:
        json.dump({**seen, "error": str(error)}, file)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
@pytest.mark.parametrize("second_autoscaler", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_head_keeps_to_its_share_calls_nobody_and_tells_why_no_worker_comes(platform, second_autoscaler):
    gpu = {"node_config": {}, "resources": {"CPU": 1, "GPU": 1}, "min_workers": 0, "max_workers": 1}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "idle_timeout_minutes": 1,
        "provider": {"type": "external", "module": "cluster.no_quota.Provider"},
        "auth": {},
        "head_node_type": "head",
        "available_node_types": {"head": {**gpu, "resources": {}, "max_workers": 0}, "gpu": gpu},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }
    calls, port = platform.write("calls.txt", ""), quiet_port()
    environment = platform.environment | {
        "HOME": str(platform.folder),
        "PYTHONPATH": f"{TESTS}:{TESTS / 'intercepting'}",
        "OUTSIDE_CALLS_FILE": str(calls),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_autoscaler_v2": str(second_autoscaler),
        "RAY_CLOUD_INSTANCE_ID": "head",
        "RAY_NODE_TYPE_NAME": "head",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "PLATFORM_MACHINE_WAIT_MINUTES": "0.4",
    }
    options = [f"--port={port}", f"--autoscaling-config={platform.write('cluster.yaml', json.dumps(config))}"]
    options += ["--include-dashboard=false", "--dashboard-agent-listen-port=0", "--object-store-memory=100000000"]
    command = [sys.executable, "-m", "speaker_platform.cluster.ray_start", "--head", "--block", *options]
    one_core = {min(os.sched_getaffinity(0))}
    with subprocess.Popen(command, env=environment, preexec_fn=lambda: os.sched_setaffinity(0, one_core)) as head:
        try:
            environment["RAY_ADDRESS"] = f"127.0.0.1:{port}"
            subprocess.run([sys.executable, "-c", DRIVER], env=environment, cwd=platform.folder, check=True)
        finally:
            head.terminate()
    seen = json.loads((platform.folder / "seen.json").read_text())
    assert "type gpu cannot be launched" in seen["error"] and "vCPU limit of 0" in seen["error"]
    assert "vCPU limit of 0" in seen["said"][-1]
    assert (seen["cores"], seen["priority"]) == (1, os.nice(0))
    assert calls.read_text() == ""
