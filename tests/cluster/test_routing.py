"""Which machine a command runs on. `ssh` is a script here that runs the command in a folder standing for the head."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speaker_platform.cli.main import COMMANDS, parse
from speaker_platform.cli.routes import ROUTES, OnHead
from speaker_platform.cluster.layout import LAUNCHED_CONFIG, UPLOADS
from speaker_platform.cluster.started import Cluster

needs_rsync = pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")

SSH = """#!/bin/sh
echo "$@" >>"$HEAD/calls"
while [ "$1" != the-head ]; do shift; [ $# = 0 ] && exit 255; done
shift
# The dry run that looks for a shared mount finds one only if a test says so.
case "$1 $3" in "rsync -sn"*) [ -n "$SHARED" ] || exit 23;; esac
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
    (folder / LAUNCHED_CONFIG).write_text(json.dumps(config))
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


@needs_rsync
def test_a_cloud_gets_a_corpus_only_after_upload_and_files_come_back(platform, cluster, head, table):
    replace(cluster, is_cloud=True).remember()
    show = ["corpus", "csv", "--skip-audio", "--cluster", platform.write("lab.yaml", "cluster_name: lab")]
    assert "pass --upload" in platform.run(*show, "--data", table, status=1).stderr
    assert not (head / UPLOADS).exists()

    platform.run(*show, "--data", table, "--upload")
    sent = {path.name for path in (head / UPLOADS).rglob("*") if path.is_file()}
    assert sent == {"clips.csv", *(f"{number}.wav" for number in range(12))}

    platform.run(*show, "--manifest", "out/manifest.csv")
    assert (platform.folder / "out/manifest.csv").read_text().count(f"{head / UPLOADS}{table.parent}/") == 12


@needs_rsync
def test_a_corpus_on_a_shared_mount_is_not_sent(platform, cluster, head, table):
    platform.environment["SHARED"] = "1"
    show = ["corpus", "csv", "--skip-audio", "--cluster", platform.write("lab.yaml", "cluster_name: lab")]
    platform.run(*show, "--data", table)
    assert not (head / UPLOADS).exists()
    assert "Will not write" in platform.run(*show, "--manifest", table, status=1).stderr
    assert "neither here nor on the cluster" in platform.run(*show, "--data", "nowhere", status=1).stderr
