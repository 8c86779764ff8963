import io
import re

import pytest
from mlflow import MlflowClient
from rich.filesize import decimal

from commands import SMALL_DEMO, quiet_port
from speaker_platform.home import Home
from speaker_platform.record.journal import holding
from speaker_platform.tracking.artifacts import folder_bytes
from speaker_platform.tracking.server import serving
from speaker_platform.tracking.store import Store
from stored.samples import VOICE, assert_predicts_as_stored, snapshot

ALL = ["models:/demo/2", "models:/demo/1", "models:/heads/1"]


def versions(command):
    return [each["uri"] for each in command.json("models")]


def on_disk(platform):
    return folder_bytes(platform.home.searches) + folder_bytes(platform.home.mlflow / "artifacts")


def in_database(platform):
    return platform.sql("select page_count * page_size from pragma_page_count, pragma_page_size")[0][0]


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_nothing_goes_without_a_yes(answer, stored, command, monkeypatch):
    before = snapshot(stored.home.searches), snapshot(stored.home.mlflow / "artifacts")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    assert "nothing was deleted" in command("delete", "stored", status=1).err
    assert "Goes:  models:/demo/1" in command("delete", "stored", "--dry-run").out
    assert (snapshot(stored.home.searches), snapshot(stored.home.mlflow / "artifacts")) == before
    assert versions(command) == ALL


def test_a_search_goes_but_for_its_champion_which_can_go_later(stored, command, monkeypatch):
    command("models")
    before = on_disk(stored) + in_database(stored)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    shown = command("delete", "stored").out
    freed = float(re.search(r"frees about ([\d.]+) kB", shown)[1]) * 1000
    assert freed == pytest.approx(before - on_disk(stored) - in_database(stored), rel=0.2)
    assert "Stays: models:/demo/2" in shown and "4 MLflow runs" in shown
    assert [each["search"] for each in command.json("status")] == ["heads"]
    assert versions(command) == [ALL[0], ALL[2]]
    assert_predicts_as_stored(command.json("predict", "demo", VOICE)[0], 1, "models:/demo/2")

    assert "--with-champion" in command("delete", "models:/demo@champion", "--yes", status=1).err
    command("delete", "models:/demo@champion", "heads", "--with-champion", "--yes")
    assert on_disk(stored) == 0 and versions(command) == []
    for table in ("runs", "tags", "params", "metrics", "latest_metrics"):
        assert stored.sql(f"select count(*) from {table}") == [(0,)]
    assert not any(re.search(r"\.[0-9a-f]{32}$", key) for (key,) in stored.sql("select key from experiment_tags"))


def test_a_deleted_version_leaves_the_journal_and_the_disk(stored, command):
    command("delete", "models:/demo/1", "--yes")
    assert stored.record("stored").registration_of("single-1") is None
    assert [path.name for path in stored.home.mlflow.glob("artifacts/demo/*/artifacts/models/*")] == ["winner-2"]
    assert "single network" not in command("status", "stored").out
    command("delete", "models:/demo/2", "--with-champion", "--yes")
    assert command.json("status", "stored")["model"] is None
    assert stored.sql("select count(*) from runs") == [(5 + 3,)]


def test_files_that_somebody_registered_by_hand_stay(stored, command):
    command("models")
    client = stored.mlflow()
    original = client.get_model_version("demo", "1")
    client.create_registered_model("mine")
    client.create_model_version("mine", original.source, original.run_id)
    assert "Stays: models:/mine/1" in command("delete", "stored", "--with-champion", "--yes").out
    assert_predicts_as_stored(command.json("predict", "models:/mine/1", VOICE)[0], 1, "models:/demo/1")


def test_one_bad_target_deletes_nothing(stored, command):
    for target, cause in [
        ("nothing", "no search named nothing"),
        ("../heads", "not a valid search name"),
        ("models:/demo", "names no version"),
        ("models:/demo/9", "not found"),
    ]:
        assert cause in command("delete", "stored", target, "--yes", status=1).err
    with holding(stored.search_folder("heads")):
        assert "platform stop heads" in command("delete", "stored", "heads", "--yes", status=1).err
    assert versions(command) == ALL and len(command.json("status")) == 2


def test_a_damaged_search_can_be_deleted(stored, command):
    with stored.search_folder("heads").journal.open("a") as journal:
        journal.write("damaged\n")
    command("delete", "heads", "--with-champion", "--yes")
    assert versions(command) == ALL[:2] and not stored.search_folder("heads").path.exists()


@pytest.mark.slow
def test_deleting_through_a_server_removes_what_was_uploaded(platform, tmp_path):
    (tmp_path / "server").mkdir()
    with serving(store := Store(Home(tmp_path / "server")), quiet_port()) as server:
        platform.environment["MLFLOW_TRACKING_URI"] = server.address
        platform.run("search", *SMALL_DEMO, "--trials", 1, "--name", "remote")
        size = folder_bytes(store.artifacts) + folder_bytes(platform.home.searches)
        assert f"frees about {decimal(size)}," in platform.run("delete", "remote", "--with-champion", "--yes").stdout
        assert folder_bytes(store.artifacts) == 0 and platform.json("models") == []
        assert MlflowClient(server.address).search_runs(["1"]) == []
