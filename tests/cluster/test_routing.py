"""Which machine a command runs on. `ssh` is a script here that runs the command in a folder standing for the head."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speaker_platform.cli import to_head
from speaker_platform.cli.main import COMMANDS, parse
from speaker_platform.cli.routes import ROUTES, OnHead, run_in_place
from speaker_platform.cluster import users_store
from speaker_platform.cluster.health import cluster_health
from speaker_platform.cluster.layout import LAUNCHED_CONFIG, NODE_SCRIPT, SAVE_PROBLEM, UPLOADS
from speaker_platform.cluster.started import Cluster
from speaker_platform.corpora.folders import MIRROR_MARKER
from speaker_platform.files import write_atomically
from stored.samples import unpack

SSH = """#!/bin/sh
echo "$@" >>"$HEAD/calls"
while [ "$1" != the-head ]; do shift; [ $# = 0 ] && exit 255; done
shift
# The look for a shared mount finds one only if a test says so.
case "$1" in *" compare /") [ -n "$SHARED" ] || set -- "$1nowhere";; esac
cd "$HEAD" && HOME=$HEAD exec sh -c "$*"
"""


@pytest.fixture
def head(platform, laptop):
    folder, tools = laptop / "head", laptop / "tools"
    (code := folder / "speaker-platform/code").mkdir(parents=True)
    (code / "platform").symlink_to(Path.cwd() / "platform")
    (code / ".venv").symlink_to(sys.prefix)
    types = {"machine": {"resources": {}, "max_workers": 0}}
    config = {"cluster_name": "lab", "available_node_types": types, "head_node_type": "machine", "max_workers": 0}
    (folder / LAUNCHED_CONFIG).write_text(json.dumps({**config, "provider": {}}))
    tools.mkdir()
    (tools / "ssh").write_text(SSH)
    (tools / "ssh").chmod(0o755)
    platform.environment |= {"HEAD": str(folder), "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    return folder


@pytest.fixture
def cluster(head):
    cluster = Cluster(name="lab", is_cloud=False, user="me", host="the-head", head_home=str(head))
    cluster.remember()
    return cluster


@pytest.fixture
def table(laptop):
    """A corpus whose audio is named by absolute paths, and lies beside a file that is no part of it."""
    (folder := laptop / "my $(corpus)").mkdir()
    (folder / "diary.txt").write_text("private")
    rows = ["path,speaker,age"]
    for number in range(12):
        soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).normal(0, 0.1, 8000), 16000)
        rows.append(f"{folder}/{number}.wav,s{number},{20 + number}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"


def test_each_command_that_has_state_has_a_route_with_real_options():
    assert ROUTES.keys() ^ set(COMMANDS) == {"spaces"}
    for command, route in ROUTES.items():
        if isinstance(route, OnHead) and (options := {*route.reads, *route.writes}):
            assert options <= vars(parse([command, "anything"])).keys()


def test_the_place_may_come_before_or_after_an_inner_command():
    assert parse(["models", "--local", "unpin", "timit"]).local
    assert parse(["models", "unpin", "timit", "--local"]).local
    assert not parse(["models", "unpin", "timit"]).local


def test_with_no_cluster_nothing_is_called_or_imported(platform, head):
    platform.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split()[-1] for line in platform.run("status").stderr.splitlines()}
    assert "speaker_platform.cluster.started" in imported
    assert not imported & {"ray", "boto3", "speaker_platform.cluster.ssh"}
    assert not (head / "calls").exists()


def test_a_command_reaches_the_head_through_no_shell(platform, cluster, head):
    done = platform.run("status", "x'; touch made; '", status=1)
    assert done.stderr.startswith("On the cluster lab (me@the-head).")
    assert "\"x'; touch made; '\" is not a valid search name" in done.stderr
    assert "touch" not in (head / "calls").read_text()
    assert f"no search named a in {head}/speaker-platform/home" in platform.run("stop", "a", status=1).stderr


def test_the_best_configs_of_a_search_on_the_laptop_travel_with_start_from(platform, cluster, monkeypatch):
    unpack(1, platform.folder)
    monkeypatch.setenv("PLATFORM_HOME", str(platform.home.root))
    requests = []
    monkeypatch.setattr(to_head, "_follow", lambda cluster, request, route: requests.append(json.dumps(request)) or 0)
    for name in ("stored", "only-on-the-head"):
        words = ["search", "demo", "--start-from", name]
        to_head.run_on_head(parse(words), words, ROUTES["search"], cluster)
    sent, unsent = (json.loads(request)["changes"]["laptop_configs"] for request in requests)
    assert sent[0]["config"] == platform.record("stored").contenders()[0].start.config
    assert unsent == []


def test_local_and_cluster_override_the_latest(platform, cluster, head):
    # File times can be too coarse to order two writes in a row.
    for record in cluster.folder.iterdir():
        os.utime(record, (0, 0))
    replace(cluster, name="newer", host="gone").remember()
    assert platform.json("status", "--local") == []
    assert not (head / "calls").exists()
    for command in ("status", "ui"):
        failed = platform.run(command, status=1).stderr
        assert "cannot reach the cluster newer" in failed and "--local" in failed
    assert platform.json("status", "--cluster", platform.write("lab.yaml", "cluster_name: lab")) == []
    never = platform.write("never.yaml", "cluster_name: never")
    assert f"Run `ray up {never}`" in platform.run("status", "--cluster", never, status=1).stderr
    assert "no cluster_name" in platform.run("status", "--cluster", platform.write("x.yaml", "[]"), status=1).stderr


def test_a_cloud_gets_a_corpus_only_after_upload_and_files_come_back(platform, cluster, head, table):
    replace(cluster, is_cloud=True).remember()
    show = ["corpus", "csv", "--skip-audio", "--cluster", platform.write("lab.yaml", "cluster_name: lab")]
    assert "pass --upload" in platform.run(*show, "--data", table, status=1).stderr
    assert not (head / UPLOADS).exists()

    platform.run(*show, "--data", table, "--upload")
    sent = {path.name for path in (head / UPLOADS).rglob("*") if path.is_file()}
    assert sent == {MIRROR_MARKER, "clips.csv", *(f"{number}.wav" for number in range(12))}

    speakers = platform.write("speakers.csv", "speaker,accent\n" + "".join(f"s{n},a{n % 2}\n" for n in range(12)))
    show += ["--speakers", speakers, "--manifest", "out/manifest.csv"]
    assert "speakers is only on this machine" in platform.run(*show, status=1).stderr
    platform.run(*show, "--upload")
    assert (platform.folder / "out/manifest.csv").read_text().count(",a1") == 6
    assert (platform.folder / "out/manifest.csv").read_text().count(f"{head / UPLOADS}{table.parent}/") == 12


def test_a_corpus_on_a_shared_mount_is_not_sent(platform, cluster, head, table):
    platform.environment["SHARED"] = "1"
    show = ["corpus", "csv", "--skip-audio", "--cluster", platform.write("lab.yaml", "cluster_name: lab")]
    platform.run(*show, "--data", table)
    assert not (head / UPLOADS).exists()
    assert "Will not write" in platform.run(*show, "--manifest", table, status=1).stderr
    assert "neither here nor on the cluster" in platform.run(*show, "--data", "nowhere", status=1).stderr


def test_the_users_mlflow_store_is_used_or_refused_and_never_replaced(platform, cluster, head, monkeypatch, capsys):
    platform.environment["MLFLOW_TRACKING_URI"] = platform.mlflow_uri
    assert "Unset MLFLOW_TRACKING_URI" in platform.run("search", "demo", status=1).stderr
    assert not (head / "calls").exists()
    assert platform.json("status") == []

    for name in ("MLFLOW_TRACKING_URI", "HEAD", "PATH"):
        monkeypatch.setenv(name, platform.environment[name])
    arguments = parse(["models"])
    arguments.run = lambda arguments: print(os.environ["MLFLOW_TRACKING_URI"])
    run_in_place(arguments, ["models"])
    shown = capsys.readouterr()
    assert shown.out.strip() == platform.mlflow_uri and "not that of the cluster lab" in shown.err


def test_a_server_that_the_head_can_reach_is_passed_on_but_a_tunnel_is_not(cluster, monkeypatch):
    named = {"MLFLOW_TRACKING_URI": "https://mlflow.invalid", "MLFLOW_TRACKING_PASSWORD": "secret"}
    for name, value in named.items():
        monkeypatch.setenv(name, value)
    assert users_store.environment_for_head(cluster, is_needed=True) == named
    users_store.note_tunnel(cluster, "http://127.0.0.1:5123")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5123/")
    assert not users_store.named_by_user(cluster)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5124")
    assert users_store.named_by_user(cluster)


def test_the_doctor_and_each_command_tell_of_a_head_that_cannot_save(platform, head, monkeypatch):
    assert cluster_health() is None
    for name in ("HEAD", "PATH"):
        monkeypatch.setenv(name, platform.environment[name])
    Cluster(name="lab", is_cloud=True, user="me", host="gone").remember()
    health = cluster_health()
    assert (health.name, health.answers) == ("lab", False) and "ssh_from" in health.problems[0].remedy

    Cluster(name="lab", is_cloud=True, user="me", host="the-head").remember()
    write_atomically(head / "speaker-platform/home" / SAVE_PROBLEM, b"cannot save to s3://b/: AccessDenied")
    health = cluster_health()
    assert health.answers and any("AccessDenied" in each.problem for each in health.problems)
    assert "warning: The head cannot save to s3://b/: AccessDenied." in platform.run("status").stderr


def test_a_machines_own_cudnn_is_hidden_from_torch_but_its_driver_is_not(head):
    libraries = {"cuda": ["libcudnn.so.9"], "both": ["libcudnn.so.9", "libcuda.so.1"], "my driver": ["libcuda.so.1"]}
    for folder, names in libraries.items():
        for name in names:
            write_atomically(head / folder / name, b"")

    def path_on_node(*folders):
        environment = {**os.environ, "HOME": str(head), "LD_LIBRARY_PATH": ":".join(str(head / f) for f in folders)}
        command = ["bash", head / NODE_SCRIPT, "run", "sh", "-c", "echo ${LD_LIBRARY_PATH-unset}"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.strip()

    assert path_on_node(*libraries) == str(head / "my driver")
    assert path_on_node("cuda", "absent") == path_on_node() == "unset"
