import os
import tempfile
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def cluster_file():
    return lambda name: yaml.safe_load((CHECKOUT / name).read_text())


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """This process as a laptop in the checkout, with a home of its own and no way to a real cloud."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_CONFIG_FILE", "RAY_ADDRESS", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no-token"))
    settings = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**settings, "HOME": tmp_path, "PLATFORM_HOME": tmp_path / "home"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(CHECKOUT)
    return tmp_path


class Programs:
    """Scripts in place of ssh and rsync, which note how they were called and send nothing anywhere."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.answer("echo /home/ubuntu")

    def answer(self, script):
        for name in ("ssh", "rsync"):
            (self._folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{self._folder}/calls\n{script}\n')
            (self._folder / name).chmod(0o755)
        (self._folder / "calls").write_text("")

    def time_out(self):
        self.answer("echo Connection timed out >&2; exit 255")

    @property
    def calls(self):
        return (self._folder / "calls").read_text()


@pytest.fixture
def programs(laptop, monkeypatch):
    monkeypatch.setenv("PATH", f"{laptop / 'programs'}{os.pathsep}{os.environ['PATH']}")
    return Programs(laptop / "programs")


@pytest.fixture
def ray_command(laptop, programs, monkeypatch):
    """Runs Ray's own `up` or `down` on a cluster file's content, as if in a new process."""
    from ray.autoscaler._private import commands, providers

    monkeypatch.setattr(commands, "POLL_INTERVAL", 0)
    monkeypatch.setattr("ray.autoscaler._private.aws.node_provider.TAG_BATCH_DELAY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(laptop))
    monkeypatch.setenv("RAY_TMPDIR", str(laptop))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)

    def run(action, config):
        providers._clear_provider_cache()
        (file := laptop / "cluster.yaml").write_text(yaml.safe_dump(config))
        if action == "up":
            return commands.create_or_update_cluster(str(file), None, None, False, False, yes=True)
        return commands.teardown_cluster(str(file), True, False, None, False)

    return run
