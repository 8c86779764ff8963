import io
import re
import shutil
import sqlite3
from contextlib import closing
from unittest import mock

import pytest
from mlflow import MlflowClient
from rich.filesize import decimal

from commands import SMALL_DEMO, quiet_port
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.journal import holding
from speaker_platform.tracking import deletion
from speaker_platform.tracking.database import local_path
from speaker_platform.tracking.erasing import folder_bytes
from speaker_platform.tracking.lookup import choice_digest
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


def register_by_hand(stored, source="models:/demo/1"):
    client = stored.mlflow()
    client.create_registered_model("mine")
    client.create_model_version("mine", source)


@pytest.mark.parametrize("spelling", ["version", "uri", "path", "run"])
def test_files_that_somebody_registered_by_hand_stay(spelling, stored, command):
    command("models")
    original = stored.mlflow().get_model_version("demo", "1")
    files = local_path(original.source)
    run = f"runs:/{original.run_id}/models/{files.name}"
    sources = {"version": "models:/demo/1", "uri": f"{original.source}/", "path": str(files), "run": run}
    register_by_hand(stored, sources[spelling])
    command("delete", "models:/demo/1", "--yes")
    assert "Stays: models:/mine/1" in command("delete", "stored", "--with-champion", "--yes").out
    assert list(files.parent.iterdir()) == [files]
    if spelling == "version":
        assert_predicts_as_stored(command.json("predict", "models:/mine/1", VOICE)[0], 1, "models:/demo/1")


@pytest.mark.parametrize("change", ["version", "alias"])
def test_nothing_goes_if_the_list_is_out_of_date_by_the_answer(change, stored, command, monkeypatch):
    def answer(prompt):
        if change == "version":
            register_by_hand(stored)
        else:
            stored.mlflow().set_registered_model_alias("demo", "live", "1")
        return "y"

    before = on_disk(stored)
    monkeypatch.setattr("builtins.input", answer)
    assert "changed since this list" in command("delete", "stored", status=1).err
    assert versions(command) == ALL and on_disk(stored) == before


def test_a_copy_of_a_home_does_not_delete_the_originals_models(stored, command, monkeypatch):
    command("models")
    before, copy = on_disk(stored), shutil.copytree(stored.home.root, stored.folder / "copy")
    monkeypatch.setenv("PLATFORM_HOME", str(copy))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", stored.mlflow_uri)
    for target in ("stored", "models:/demo/1"):
        assert f"another home, {stored.home.root}" in command("delete", target, "--yes", status=1).err
    assert versions(command) == ALL
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert f"Store: sqlite:///{copy}/mlflow/mlflow.db" in command("delete", "stored", "--yes").out
    assert on_disk(stored) == before


def test_a_home_deletes_its_own_search_from_a_database_that_it_shares(stored, command, monkeypatch):
    command("models")
    (second := stored.folder / "second" / "searches").mkdir(parents=True)
    shutil.move(stored.search_folder("heads").path, second)
    monkeypatch.setenv("PLATFORM_HOME", str(second.parent))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", stored.mlflow_uri)
    command("delete", "heads", "--with-champion", "--yes")
    assert versions(command) == ALL[:2] and not any(second.iterdir())


def test_what_another_copy_of_the_search_registered_stays_with_its_runs(stored, command):
    command("models")
    own = choice_digest(stored.record("stored").winner())
    for number, choice in (("1", "0" * 8), ("2", own)):
        stored.mlflow().set_model_version_tag("demo", number, "choice", choice)
    assert "because another copy" in command("delete", "stored", "--with-champion", "--yes").out
    assert versions(command) == ALL[1:] and stored.sql("select count(*) from runs") == [(5 + 3,)]
    assert_predicts_as_stored(command.json("predict", "models:/demo/1", VOICE)[0], 1, "models:/demo/1")


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_a_store_that_never_had_the_models_is_refused(variable, stored, command, monkeypatch):
    command("models")
    before, other = on_disk(stored), stored.folder / "other.db"
    with closing(sqlite3.connect(stored.home.mlflow / "mlflow.db")) as database:
        database.execute("VACUUM INTO ?", [str(other)])
    with closing(sqlite3.connect(other)) as database:
        database.executescript("DELETE FROM runs; DELETE FROM model_versions; DELETE FROM registered_models")
    monkeypatch.setenv(variable, f"sqlite:///{other}")
    assert f"Set {variable} as it was" in command("delete", "stored", "--yes", status=1).err
    assert on_disk(stored) == before


def test_a_search_whose_versions_went_before_can_be_deleted(stored, command, monkeypatch):
    command("delete", "models:/demo/1", "--yes")
    stored.mlflow().delete_registered_model("demo")
    command("delete", "stored", "--yes")
    with monkeypatch.context() as crash:
        crash.setattr(deletion, "scratch_folder", mock.Mock(side_effect=PlatformError("the power failed")))
        command("delete", "heads", "--with-champion", "--yes", status=1)
    command("delete", "heads", "--yes")
    assert on_disk(stored) == 0


def test_mlflow_is_left_alone_until_the_last_copy_of_a_search_goes(stored, command):
    for name in ("backup", "spare"):
        shutil.copytree(stored.search_folder("stored").path, stored.search_folder(name).path)
    assert "is a copy of the same search" in command("delete", "backup", "--with-champion", "--yes").out
    assert versions(command) == ALL and stored.sql("select count(*) from runs") == [(5 + 3,)]
    command("delete", "models:/demo/1", "--yes")
    assert [stored.record(name).registration_of("single-1") for name in ("stored", "spare")] == [None, None]
    command("delete", "spare", "stored", "--with-champion", "--yes")
    assert versions(command) == ALL[2:] and [path.name for path in stored.home.searches.iterdir()] == ["heads"]


def test_the_users_own_scratch_folder_stays(stored, command):
    (notes := stored.home.root / "scratch" / "notes").mkdir(parents=True)
    command("delete", "heads", "--yes")
    assert notes.exists()


def test_one_bad_target_deletes_nothing(stored, command):
    for target, cause in [
        ("nothing", "no search named nothing"),
        ("../heads", "not a model's folder"),
        ("heads/0", "is a trial"),
        ("demo", "names no version"),
        ("demo/1", "write models:/demo/1"),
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
