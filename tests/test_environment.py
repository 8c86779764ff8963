"""Ray and MLflow are set up by one object at the start of a command, and by nothing else."""

import os
import subprocess
import sys

import pytest

from speaker_platform.cli.main import parse
from speaker_platform.cli.routes import run_in_place
from speaker_platform.environment import Environment
from speaker_platform.search.workers.runtime import Hardware, ray_session
from speaker_platform.tracking.store import Store

BEFORE_A_COMMAND_RUNS = """
import os, sys
before = dict(os.environ)
import speaker_platform.api, speaker_platform.cli.on_head, speaker_platform.tracking.store
speaker_platform.cli.main.parse(["search", "demo"])
print(sorted({"ray", "mlflow"} & set(sys.modules)), sorted(os.environ.items() - before.items()))
"""


def seen_by_command(*words):
    arguments, seen = parse(words), {}
    arguments.run = lambda arguments: seen.update(os.environ)
    run_in_place(arguments, words)
    return seen


def test_importing_sets_nothing_and_loads_neither_library(platform):
    done = subprocess.run([sys.executable, "-c", BEFORE_A_COMMAND_RUNS], env=platform.environment, capture_output=True)
    assert done.stdout == b"[] []\n", done


def test_only_a_commands_own_ray_gets_its_token_and_nothing_outlasts_the_command(monkeypatch):
    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    before = dict(os.environ)
    joining, own = seen_by_command("search", "demo"), seen_by_command("search", "demo", "--local")
    assert (joining["RAY_ADDRESS"], joining.get("RAY_AUTH_TOKEN")) == ("auto", None)
    assert (own.get("RAY_ADDRESS"), own["RAY_AUTH_MODE"], len(own["RAY_AUTH_TOKEN"])) == (None, "token", 64)
    assert (own["MLFLOW_DISABLE_TELEMETRY"], own["MLFLOW_HTTP_REQUEST_TIMEOUT"]) == ("true", "7")
    assert dict(os.environ) == before


def test_ray_is_not_started_without_its_settings(monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_AUTO_CONNECT", raising=False)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(RuntimeError, match=r"Environment\.applied"), ray_session(Hardware(), "id"):
        pass


def test_a_store_stays_where_it_was_made(platform):
    with Environment().applied_to_mlflow():
        own = Store(platform.home)
    with Environment(tracking_uri="sqlite:///other.db").applied_to_mlflow():
        assert (own.uri, Store(platform.home).uri) == (platform.mlflow_uri, "sqlite:///other.db")
