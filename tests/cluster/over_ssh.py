"""A real `ray up` with a head and two workers, and a search from the laptop. Run by `make test-cluster`, in order."""

import json
import logging
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from pathlib import Path

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer

from cluster.machines import ADDRESSES, AWS, CHECKOUT, CODE, LAPTOP, S3_PORT, Machines, intercepted
from commands import Platform
from corpora.vectors import write_embeddings
from speaker_platform.cluster.layout import MLFLOW_PORT
from trainers.tiny_weights import published

WORKERS = {ADDRESSES["worker1"], ADDRESSES["worker2"]}
WORKER_NAMES = ("worker1", "worker2")
TRIALS = 10
ENCODER_SEARCH = ("--trials", 2, "--name", "gpu", "--model-name", "encoded")
SPACE = """
features: {kind: mfcc, mfcc_count: {choice: [13, 20]}}
length: {seconds: 2}
model: {backbone: cnn, layers: 2, width: 32}
training: {epochs: 40, learning_rate: {log_uniform: [1e-3, 1e-2]}}
"""

ENCODER_SPACE = """
features: {kind: encoder, encoder: openai/whisper-tiny, depth: 1, layer_use: all}
length: {seconds: 2}
model: {backbone: mlp}
training: {epochs: 3}
"""
# The cluster files ask for this Python, and without a network uv has only this environment's wheels.
CAN_INSTALL = sys.version_info[:2] == (3, 11)

pytestmark = pytest.mark.timeout(900)


class Site:
    def __init__(self, folder, corpus):
        self.corpus, self.machines = corpus, Machines(folder, hidden=corpus)
        (folder / "laptop").mkdir()
        self.laptop = Platform(folder / "laptop", HOME=str(folder / "laptop"), TMPDIR=str(folder / "laptop"))
        self.laptop.environment |= intercepted(self.laptop.write("outside-calls", ""))
        self.laptop.environment["PYTHONPATH"] += f":{CHECKOUT / 'tests'}"
        self.head = Platform(self.machines.home("head") / "speaker-platform")
        self.file = self.laptop.folder / "cluster.yaml"

    def fill_in(self, **provider):
        config = yaml.safe_load((CHECKOUT / "cluster-ssh.yaml").read_text())
        config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": sorted(WORKERS), **provider}
        # As cluster.yaml's head has, so that saving and restoring are tried with a real head.
        config["provider"] |= {"bucket": "saved", "region": "us-east-1"}
        config["auth"] = {"ssh_user": self.machines.user, "ssh_private_key": str(self.machines.key)}
        config["idle_timeout_minutes"] = 60
        # The workers run the code that was sent with this environment's libraries, which is quicker than installing.
        install = config["setup_commands"].pop()
        link = f"ln -sfn {sys.prefix} {CODE}/.venv && echo 'PATH=$PATH:{CODE}/.venv/bin' >>~/.bashrc"
        without_wheels = f"UV_CACHE_DIR=/mnt/empty UV_PROJECT_ENVIRONMENT=/mnt/unused {install}"
        config["head_setup_commands"] = [install if CAN_INSTALL else link]
        config["worker_setup_commands"] = [f"if [ -e cannot-install ]; then {without_wheels}; else {link}; fi"]
        config["head_start_ray_commands"][0] += " --num-cpus=0 --num-gpus=0 --object-store-memory=300000000"
        config["worker_start_ray_commands"][0] += " --num-cpus=1 --object-store-memory=300000000"
        self.file.write_text(yaml.safe_dump(config))

    def ray(self, action, *words):
        command = [Path(sys.executable).with_name("ray"), action, self.file, *words]
        started = time.monotonic()
        done = subprocess.run(
            command, cwd=CHECKOUT, env=self.laptop.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "will not" not in done.stdout + done.stderr
        print(f"\nray {action}: {time.monotonic() - started:.0f} s")
        return done.stdout

    def predict(self, model):
        clip = next(path for path in sorted(self.corpus.glob("*/*")) if path.suffix.lower() == ".wav")
        (profile,) = self.laptop.json("predict", f"models:/{model}@champion", clip)
        print(profile)
        assert 15 < profile["age"] < 80 and profile["gender"] in ("female", "male")

    def worker_logs(self, name):
        return [log.read_text() for log in self.machines.home(name).glob("tmp/ray/session_2*/logs/worker-*.out")]

    def events(self, search, kind):
        lines = self.head.search_folder(search).journal.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_data):
    site = Site(tmp_path_factory.mktemp("site"), shared_data / "timit-sample")
    # Started in the background, a process ignores Ctrl-C, and so would the commands under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    os.environ.update(AWS)
    (s3 := ThreadedMotoServer(LAPTOP, S3_PORT, verbose=False)).start()
    boto3.client("s3", "us-east-1").create_bucket(Bucket="saved")
    try:
        for name in ADDRESSES:
            site.machines.boot(name)
        site.fill_in(module="cluster.from_zero.Provider")
        site.ray("up", "--yes")
        yield site
    finally:
        site.machines.kill_all()
        s3.stop()


@pytest.mark.skipif(not CAN_INSTALL, reason="the machines install Python 3.11's wheels")
def test_the_head_has_installed_the_code_that_was_sent(site):
    environment = site.machines.home("head") / "speaker-platform/code/.venv"
    assert not environment.is_symlink() and (environment / "bin/platform").exists()
    assert not list(environment.glob("lib/*/site-packages/pytest"))


def test_a_worker_that_cannot_be_set_up_ends_the_wait_with_the_cause(site):
    published("openai/whisper-tiny")
    assert not any(site.machines.processes(name, "raylet") for name in WORKER_NAMES)
    flags = [site.machines.home(name) / "cannot-install" for name in WORKER_NAMES]
    for flag in flags:
        flag.touch()
    impatient = Platform(site.laptop.folder, **site.laptop.environment, PLATFORM_MACHINE_WAIT_MINUTES="5")
    space = site.laptop.write("encoder.yaml", ENCODER_SPACE)
    started = time.monotonic()
    failed = impatient.run("search", "timit", "--data", site.corpus, "--space", space, *ENCODER_SEARCH, status=1)
    error = failed.stderr[failed.stderr.index("error: no machine with a GPU") :]
    print(f"After {time.monotonic() - started:.0f} s: {error}")
    assert "a worker cannot be set up" in error and "Network connectivity is disabled" in error
    assert "until the next `ray up`" in error
    assert f"warning: The worker {ADDRESSES['worker1']} cannot be set up: " in site.laptop.run("status").stderr
    for flag in flags:
        flag.unlink()
    site.ray("up", "--yes")


def test_workers_start_from_zero_for_their_gpus_and_prepare_on_them(site):
    done = site.laptop.run("search", "timit", "--space", "encoder.yaml", *ENCODER_SEARCH)
    print(done.stderr)
    assert "Simulated GPU" in done.stderr
    assert {each["node"] for each in site.events("gpu", "trial_ended")} <= WORKERS
    assert [each["state"] for each in site.events("gpu", "trial_ended")] == ["complete"] * 2
    assert any("(_Encode)" in log for name in WORKER_NAMES for log in site.worker_logs(name))
    assert not any("(_Encode)" in log for log in site.worker_logs("head"))


def test_rays_processes_have_the_logins_priority_and_not_its_cudnn(site):
    # The next search, on CPUs, needs both.
    while not all(site.machines.processes(name, "raylet/raylet") for name in WORKER_NAMES):
        time.sleep(1)
    for name in ADDRESSES:
        assert all("LD_LIBRARY_PATH" not in each["environment"] for each in site.machines.processes(name, "raylet/"))
        assert all(each["nice"] == os.nice(0) for each in site.machines.processes(name, "ray::"))


def test_a_search_outlives_a_worker_and_the_laptop(site):
    laptop, space = site.laptop, site.laptop.write("it's small; really.yaml", SPACE)
    options = ["--space", space, "--trials", TRIALS, "--name", "a", "--gpus", 0]
    search = laptop.start("search", "timit", "--data", site.corpus, *options)
    site.head.wait_for(search, "a", lambda _: {each["node"] for each in site.events("a", "trial_ended")} >= WORKERS)
    ended_before = len(site.events("a", "trial_ended"))
    site.machines.kill("worker2")
    os.killpg(search.pid, signal.SIGKILL)
    _, shown = search.communicate()
    assert f"On the cluster own-machines (root@{ADDRESSES['head']})" in shown
    assert "Search a for age, gender, accent, on the cluster own-machines." in shown

    print(laptop.run("status", "a").stdout)
    result = laptop.json("status", "a")
    assert result["state"] == "finished" and result["champion"]
    ended = site.events("a", "trial_ended")
    assert sorted(each["number"] for each in ended) == list(range(TRIALS))
    assert {each["state"] for each in ended} <= {"complete", "pruned"}
    assert ended_before < TRIALS - 1 and ended[-1]["node"] == ADDRESSES["worker1"]
    print(f"Trials by node: {dict(Counter(each['node'] for each in ended))}; {ended_before} ended before the kill.")
    assert not laptop.home.searches.exists()


def test_preparation_ran_on_both_workers(site):
    for name in WORKER_NAMES:
        assert any(":task_name:Map(_prepare)" in log for log in site.worker_logs(name)), name


def test_the_laptop_predicts_with_the_heads_model(site):
    site.predict("timit")


def test_the_ui_comes_through_a_tunnel(site):
    ui = site.laptop.start("ui", "--no-browser")
    address = next(line for line in ui.stdout if "MLFLOW_TRACKING_URI=" in line).partition("=")[2].strip()
    with urllib.request.urlopen(f"{address}/api/2.0/mlflow/registered-models/get?name=timit") as reply:
        assert [each["alias"] for each in json.load(reply)["registered_model"]["aliases"]] == ["champion"]
    copy = site.laptop.folder / "timit-model"
    download = [sys.executable, "-m", "mlflow", "artifacts", "download", "-u", "models:/timit@champion", "-d", copy]
    subprocess.run(download, env={**os.environ, "MLFLOW_TRACKING_URI": address}, check=True, capture_output=True)
    assert (copy / "MLmodel").exists()
    ui.send_signal(signal.SIGINT)
    site.laptop.finish(ui)


def test_the_dashboard_and_mlflow_are_not_on_the_network(site):
    assert site.machines.listens("head", 6379)
    assert not site.machines.listens("head", 8265)
    assert not site.machines.listens("head", MLFLOW_PORT)


def test_a_terminal_gets_the_leaderboard_and_ctrl_c_stops_the_job(site):
    screen, terminal = pty.openpty()
    options = ["--space", "demo", "--trials", "500", "--name", "b", "--gpus", "0"]
    command = [Path(sys.executable).with_name("platform"), "search", "timit", *options]
    search = subprocess.Popen(
        command, env=site.laptop.environment, stdout=terminal, stderr=terminal, start_new_session=True
    )
    os.close(terminal)

    def read_until(text):
        shown = b""
        while text not in shown:
            shown += os.read(screen, 4096)

    read_until(b"Validation scores")
    os.killpg(search.pid, signal.SIGINT)
    read_until(b"To resume: platform search timit --space demo")
    assert search.wait() == 130
    assert site.laptop.json("status", "b")["state"] == "stopped"


def test_the_other_commands_use_the_head_and_their_files_come_back(site):
    assert [each["search"] for each in site.laptop.json("models") if each["champion"] and each["search"] != "gpu"] == [
        "a"
    ]
    assert site.laptop.json("audit", "timit", site.corpus / "dr1-fvmh0")["count"] == 10
    assert site.laptop.json("compare", "a", "models:/timit@champion")["tasks"]["age"]["difference"] == 0
    site.laptop.run("report", "a", "--out", "reports/mine.html")
    assert "<html" in (site.laptop.folder / "reports/mine.html").read_text()
    site.laptop.run("evaluate", "a", "--seeds", 1, "--gpus", 0)
    assert "age" in (site.laptop.folder / "a-evaluation/evaluation.csv").read_text()
    assert site.laptop.json("ablate", "a", "--vary", "epochs=1", "--seeds", 1, "--gpus", 0)["effects"]
    assert "epochs" in next(site.laptop.folder.glob("a-ablation/*.csv")).read_text()


def test_the_examples_network_and_feature_travel_to_a_worker_and_back_in_the_model(site):
    parts = shutil.copytree(CHECKOUT / "examples", site.laptop.folder / "my parts")
    options = ["--trials", 2, "--name", "own", "--model-name", "own", "--gpus", 0]
    print(site.laptop.run("search", "timit", "--space", parts / "space.yaml", *options).stdout)
    ended = site.events("own", "trial_ended")
    assert [each["state"] for each in ended] == ["complete"] * 2 and {each["node"] for each in ended} <= WORKERS
    fetched = (file for name in WORKER_NAMES for file in site.machines.home(name).glob("**/fetched/parts/*/*.py"))
    assert {file.name for file in fetched} == {"my_net.py", "my_feature.py"}
    shutil.rmtree(parts)
    site.predict("own")


def test_embeddings_are_sent_and_searched(site):
    table = write_embeddings(site.laptop.folder / "vectors")
    result = site.laptop.json("search", "csv", "--data", table, "--trials", 2, "--name", "vectors", "--gpus", 0)
    assert result["test"]["gender"]["accuracy"] > 0.9
    assert site.laptop.json("predict", "vectors", table.with_name("0.npy"))[0]["gender"] == "female"
    site.laptop.run("delete", "vectors", "--with-champion", "--yes")


def test_a_mistake_comes_back_as_an_error(site):
    failed = site.laptop.run("search", "timit", "--space", "$(touch pwned)", status=1)
    assert "error: $(touch pwned) is neither a file nor a built-in space" in failed.stderr


def test_deleting_asks_on_the_laptop(site):
    for answer, status in (("n", 1), ("y", 0)):
        deleting = site.laptop.start("delete", "gpu", "--with-champion", stdin=subprocess.PIPE)
        shown, _ = deleting.communicate(f"{answer}\n")
        assert "Delete? [y/N]" in shown and deleting.returncode == status
    assert not site.head.search_folder("gpu").path.exists()


def test_searches_and_models_survive_ray_down_and_the_heads_disk(site):
    site.ray("down", "--yes")
    assert not site.machines.processes("head", "mlflow") and not site.machines.processes("head", "gcs_server")
    assert site.laptop.json("status") == []
    shutil.rmtree(site.head.home.root)
    # This time with the provider that users get, whose workers all start at once.
    site.fill_in()
    site.ray("up", "--yes")
    assert {each["search"] for each in site.laptop.json("status")} == {"a", "b", "own"}
    site.predict("timit")
    site.predict("own")
    assert site.laptop.json("train", "a/0", "--gpus", 0)["trials"]["complete"] == 1


def test_nothing_tried_to_call_a_host_outside(site):
    for folder in (site.laptop.folder, *map(site.machines.home, ADDRESSES)):
        assert (folder / "outside-calls").read_text() == "", folder.name
    assert all("OUTSIDE_CALLS_FILE" in each["environment"] for each in site.machines.processes("head", "dashboard.py"))
    assert site.machines.processes("head", "dashboard.py")
