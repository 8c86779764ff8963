"""cluster-slurm.sh and cluster-kuberay.yaml, as far as one machine can run them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from commands import SMALL_DEMO
from search.faults import QUICK

CHECKOUT = Path(__file__).parents[2]
SRUN = """#!/bin/sh
echo "$@" >>srun-calls
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_slurm_job_uses_its_nodes_is_saved_at_the_time_limit_and_resumes(platform):
    platform.write("srun", SRUN).chmod(0o755)
    calls = platform.write("calls.txt", "")
    environment = platform.environment | {
        "PATH": f"{platform.folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(CHECKOUT / "tests/intercepting"),
        "OUTSIDE_CALLS_FILE": str(calls),
        "PLATFORM_PYTHON": sys.executable,
        "SLURM_JOB_ID": "7",
        "SLURMD_NODENAME": "first",
        "SLURM_CPUS_ON_NODE": "1",
    }
    command = [CHECKOUT / "cluster-slurm.sh", "search", *SMALL_DEMO, "--space", platform.write("quick.yaml", QUICK)]

    def submit(nodes, *options):
        job = {**environment, "SLURM_JOB_NUM_NODES": str(nodes)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, "--name", "a", *options], env=job, cwd=platform.folder, **pipes)

    job = submit(2)
    platform.wait_for(job, "a", lambda record: record.counts()["complete"])
    assert "another job works in" in platform.finish(submit(1), 1).stderr
    job.send_signal(signal.SIGTERM)
    shown = platform.finish(job, 130).stderr
    assert "on the cluster slurm-7" in shown and "2 CPU cores" in shown
    assert "--nodes=1 --ntasks=1 --exclude=first" in (platform.folder / "srun-calls").read_text()
    assert platform.json("status", "a")["state"] == "stopped"

    trials = len(platform.record("a").trials) + 2
    assert "1 CPU core" in platform.finish(submit(1, "--trials", str(trials))).stderr
    clip = next(platform.home.corpora.rglob("*.WAV"))
    assert len(platform.json("predict", "models:/demo@champion", clip)) == 1
    assert calls.read_text() == ""


def test_kuberays_containers_start_ray_the_platforms_way_with_the_operators_options(platform):
    _, cluster = yaml.safe_load_all((CHECKOUT / "cluster-kuberay.yaml").read_text())
    (group,) = cluster["spec"]["workerGroupSpecs"]
    head, worker = (each["template"]["spec"]["containers"][0] for each in (cluster["spec"]["headGroupSpec"], group))
    settings = {each["name"]: each.get("value") for each in head["env"]}
    assert (
        int(settings["PLATFORM_CLUSTER_GPUS"]) == group["maxReplicas"] * worker["resources"]["limits"]["nvidia.com/gpu"]
    )

    platform.write("python", "#!/bin/sh\nprintf '%s\\n' \"$@\"").chmod(0o755)
    generated = """ray start --head  --block  --resources="{\\"a b\\": 1}" --num-cpus=8"""
    environment = {"PATH": str(platform.folder), "KUBERAY_GEN_RAY_START_CMD": generated}
    for container in (head, worker):
        done = subprocess.run(container["command"] + container["args"], env=environment, capture_output=True, text=True)
        options = ["--head", "--block", '--resources={"a b": 1}', "--num-cpus=8"]
        assert done.stdout.splitlines() == ["-m", "speaker_platform.cluster.ray_start", *options]
