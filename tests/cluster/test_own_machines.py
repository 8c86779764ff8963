import subprocess
import sys
from pathlib import Path

import click
import pytest
from ray.autoscaler._private.commands import _bootstrap_config

from speaker_platform.cluster import started
from speaker_platform.cluster.layout import NODE_SCRIPT
from speaker_platform.cluster.own_machines import Provider


@pytest.fixture
def filled(laptop, cluster_file):
    config = cluster_file("cluster-ssh.yaml")
    (laptop / "key").touch()
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    config["auth"] = {"ssh_user": "me", "ssh_private_key": "~/key"}
    return config


def test_ray_up_names_everything_that_is_not_filled_in(laptop):
    command = [Path(sys.executable).with_name("ray"), "up", "--yes", "cluster-ssh.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for place in ("provider.head_ip", "provider.worker_ips", "auth.ssh_user", "auth.ssh_private_key"):
        assert f"{place}: replace FILL_IN" in done.stderr


def test_a_missing_key_and_a_machine_named_twice_are_reported_together(filled):
    filled["provider"]["worker_ips"] = ["127.0.0.1"]
    filled["auth"]["ssh_private_key"] = "~/other"
    with pytest.raises(click.ClickException, match=r"(?s)each machine once.*~/other does not exist"):
        _bootstrap_config(filled, no_config_cache=True)


def test_no_machine_is_started_from_outside_the_checkout(filled, laptop, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(laptop))
    monkeypatch.chdir(laptop)
    provider = Provider(_bootstrap_config(filled, no_config_cache=True)["provider"], "own-machines")
    with pytest.raises(click.ClickException, match=r"cannot find pyproject\.toml.*root of the checkout"):
        provider.create_node({}, {"ray-node-type": "head"}, 1)
    assert provider.non_terminated_nodes({}) == []


def test_a_head_that_does_not_answer_is_reported_at_once(filled, ray_command, programs):
    programs.answer("echo 'Permission denied (publickey).' >&2; exit 255")
    with pytest.raises(click.ClickException, match=r"(?s)Permission denied.*auth\.ssh_user"):
        ray_command("up", filled)


def test_the_token_is_sent_only_if_asked_and_ray_down_needs_no_filled_file(
    filled, cluster_file, ray_command, programs, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    for wanted, sent in ((True, "hf_secret"), (False, "")):
        filled["provider"]["send_hf_token"] = wanted
        config = ray_command("up", filled)
        file = Path(config["file_mounts"]["~/speaker-platform/hf_token"])
        assert file.read_text() == sent and file.stat().st_mode & 0o077 == 0
        assert f"{file} me@127.0.0.1:" in programs.calls and "hf_secret" not in programs.calls + str(config)
    ray_command("down", cluster_file("cluster-ssh.yaml"))
    assert programs.calls.rstrip().endswith(f"127.0.0.1 bash {NODE_SCRIPT} stop")
    assert started.latest() is None
