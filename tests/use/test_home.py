"""A home works wherever it lies, read-only too, and after an upgrade of MLflow."""

import ctypes
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from speaker_platform.home import Home
from speaker_platform.tracking.store import Store
from stored.samples import VOICE, assert_predicts_as_stored, expected, snapshot

ODD_NAME = "what? my%20home #1 é"
CHAMPION = "models:/demo/2"


def test_a_new_home_with_an_odd_path_keeps_its_store_inside(tmp_path, command):
    store = Store(Home(tmp_path / ODD_NAME))
    store.home.root.mkdir()
    client = store.connect()
    run = client.create_run(store.experiment(client, "demo+timit")).info.run_id
    client.log_text(run, "text", "note.txt")
    assert [path.name for path in tmp_path.iterdir()] == [ODD_NAME]
    assert (store.artifacts / "demo+timit" / run / "artifacts/note.txt").exists()
    assert client.get_experiment("0").artifact_location == (store.artifacts / "0").as_uri()


@pytest.mark.slow
def test_plain_mlflow_loads_from_a_moved_home_with_the_uri_that_is_printed(stored, command, monkeypatch):
    monkeypatch.setenv("PLATFORM_HOME", str(stored.home.root.rename(stored.folder / "what? #1 é")))
    (uri,) = shlex.split(command("models").out.rpartition("MLFLOW_TRACKING_URI=")[2])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    # In a process of its own, since MLflow remembers the first store that it loads from.
    code = "import mlflow, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.stdin.buffer.read()).age[0])"
    answer = subprocess.check_output([sys.executable, "-c", code, "models:/demo@champion"], input=VOICE.read_bytes())
    assert float(answer) == pytest.approx(expected(1)["predictions"][CHAMPION]["age"], abs=0.01)
    assert Store(Home.from_environment()).is_own


@pytest.mark.parametrize(("name", "stray"), [("what?", "what"), ("my%20home", "my home/mlflow/mlflow.db")])
def test_the_database_that_the_first_release_put_elsewhere_is_brought_home(name, stray, stored, command, monkeypatch):
    home = Home(stored.home.root.rename(stored.folder / name))
    monkeypatch.setenv("PLATFORM_HOME", str(home.root))
    (stored.folder / stray).parent.mkdir(parents=True, exist_ok=True)
    (home.mlflow / "mlflow.db").rename(stored.folder / stray)
    with closing(sqlite3.connect(home.mlflow / "mlflow.db")) as empty:
        empty.execute("PRAGMA journal_mode=WAL")
    assert len(command.json("models")) == len(expected(1)["models"])
    (stored.folder / stray).unlink()
    assert_predicts_as_stored(command.json("predict", "demo", VOICE)[0], 1, CHAMPION)


def test_a_model_that_the_first_release_wrote_into_the_original_is_fetched_by_the_copy(stored, command, monkeypatch):
    command("models")
    copy = shutil.copytree(stored.home.root, stored.folder / "copy")
    shutil.rmtree(next(copy.rglob("winner-2")))
    monkeypatch.setenv("PLATFORM_HOME", str(copy))
    command("models")
    shutil.rmtree(stored.home.root)
    assert_predicts_as_stored(command.json("predict", "demo", VOICE)[0], 1, CHAMPION)


def test_a_model_that_a_copy_overwrote_under_the_first_release_is_refused(stored, command):
    winner = next(stored.home.mlflow.rglob("winner-2"))
    shutil.copytree(winner.with_name("single-1"), winner, dirs_exist_ok=True)
    assert "is not the model that was scored" in command("predict", "demo", VOICE, status=1).err


def _without_roots_right_to_write():
    pr_capbset_drop, cap_dac_override = 24, 1
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override):
        raise PermissionError


def test_a_read_only_backup_lists_and_predicts(stored):
    before = snapshot(stored.home.root)
    subprocess.run(["chmod", "-R", "a-w", stored.home.root], check=True)

    def run(*words, status=0):
        return stored.finish(stored.start(*words, preexec_fn=_without_roots_right_to_write), status)

    try:
        assert "finished" in run("status").stdout
        assert CHAMPION in run("models").stdout
        assert f"{expected(1)['predictions'][CHAMPION]['age']:.1f}" in run("predict", "demo", VOICE).stdout
        assert "is read-only" in run("models", "promote", "demo", 1, status=1).stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", stored.home.root], check=True)
    assert snapshot(stored.home.root) == before


def test_a_database_of_an_older_mlflow_is_copied_and_migrated(stored, command):
    from alembic import command as alembic
    from mlflow.store.db.utils import _get_alembic_config

    command("models")
    (latest,) = stored.sql("select version_num from alembic_version")
    alembic.downgrade(_get_alembic_config(stored.mlflow_uri), "-1")
    (older,) = stored.sql("select version_num from alembic_version")
    (stored.home.mlflow / "mlflow-version").write_text("3.0.0")

    assert len(command.json("models")) == len(expected(1)["models"])

    assert stored.sql("select version_num from alembic_version") == [latest] != [older]
    assert (stored.home.mlflow / "mlflow-version").read_text() == version("mlflow-skinny")
    with closing(sqlite3.connect(stored.home.mlflow / f"before-mlflow-{version('mlflow-skinny')}.db")) as backup:
        assert backup.execute("select version_num from alembic_version").fetchall() == [older]
    stored.mlflow().set_registered_model_alias("demo", "champion", "1")
    stored.mlflow().set_registered_model_alias("demo", "champion", "2")
    assert [each["uri"] for each in command.json("models") if each["pinned"]] == [CHAMPION]


def test_a_damaged_database_is_named(stored, command):
    (stored.home.mlflow / "mlflow.db").write_bytes(b"not a database" * 100)
    assert "mlflow.db: file is not a database" in command("models", status=1).err
