"""The spellings of a search, a trial and a model, on the home that the first release wrote."""

import shutil
from pathlib import Path

import pytest

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.tracking.resolving import resolve
from stored.samples import VOICE


def run_id(stored, search, kind, trial=None):
    client, query = stored.mlflow(), f"tags.search = '{search}' AND tags.kind = '{kind}'"
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()], query)
    return next(run.info.run_id for run in runs if run.data.tags.get("trial") == trial)


def test_each_spelling_gives_its_search_trial_and_model(stored, command):
    versions = {(each["search"], each["role"]): each for each in command.json("models")}
    record, winner = stored.record("stored"), versions["stored", "winner"]
    single = next(model for model in record.models.values() if model.role == "single")
    best, member = record.contenders()[0].number, single.members[0].trial
    source = stored.mlflow().get_model_version(winner["name"], winner["version"]).source
    shutil.copytree(source.removeprefix("file://"), "downloaded")

    for text in ("stored", "searches:/stored", run_id(stored, "stored", "search")):
        found = resolve(text, stored.home, wanted="either")
        assert (found.folder.name, found.best_trial().number, found.version_uri()) == ("stored", best, winner["uri"])
    for text in (f"searches:/stored/{member}", f"runs:/{run_id(stored, 'stored', 'trial', str(member))}"):
        found = resolve(text, stored.home, wanted="model")
        assert (found.folder.name, found.best_trial().number) == ("stored", member)
        assert found.version_uri() == versions["stored", "single"]["uri"]
    for text in (winner["uri"], winner["uri"].removeprefix("models:/"), "downloaded", Path.cwd() / "downloaded"):
        found = resolve(str(text), stored.home, wanted="trial")
        assert (found.folder.name, found.model(), found.version_uri()) == ("stored", record.winner(), winner["uri"])
        assert {trial.number for trial in found.trials()} == {each.trial for each in record.winner().members}

    assert command.json("status", winner["uri"])["search"] == "stored"
    assert command.json("predict", "stored", VOICE) == command.json("predict", winner["uri"], VOICE)
    assert f"is version {winner['version']}" in command("models", "promote", "stored").out
    for text in ("demo", "demo@champion", "models:/demo", "models:/demo@champion"):
        assert resolve(text, stored.home).model() == record.winner()


def test_a_name_that_a_search_and_a_model_share(stored, command):
    shutil.move(stored.search_folder("heads").path, stored.search_folder("demo").path)
    assert resolve("demo", stored.home, wanted="model").folder.name == "stored"
    assert resolve("demo", stored.home, wanted="either").folder.name == "demo"
    assert resolve("demo/1", stored.home, wanted="trial").folder.name == "demo"
    # A version is found by its search's ID, although that search's folder has a new name.
    assert resolve("models:/heads/1", stored.home).folder.name == "demo"
    for words in (("compare", "demo/1", "stored"), ("predict", "demo/1", VOICE)):
        refusal = command(*words, status=1).err
        assert "searches:/demo/1" in refusal and "models:/demo/1" in refusal
    assert "is a trial" in command("delete", "demo/1", "--yes", status=1).err


def test_a_search_that_ran_elsewhere_gives_its_model_but_no_trial(stored, command, monkeypatch, tmp_path):
    winner = command.json("status", "stored")["model"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{stored.home.mlflow}/mlflow.db")
    (laptop := Home(tmp_path / "laptop")).root.mkdir()
    assert resolve("stored", laptop, wanted="model").version_uri() == winner
    with pytest.raises(PlatformError, match="came from the search stored, whose journal is not in"):
        resolve(winner, laptop, wanted="trial").best_trial()


def test_what_cannot_be_found_says_what_to_do(stored, command):
    record = stored.record("stored")
    alone = [{member.trial for member in model.members} for model in record.models.values()]
    unregistered = next(number for number in record.trials if {number} not in alone)
    for text, cause in [
        (f"stored/{unregistered}", f"platform register stored/{unregistered}"),
        ("stored/99", "has no trial 99"),
        ("stored/x", "named by its number"),
        ("stored/" + "9" * 5000, "named by its number"),
        ("searches:/", "not a valid search name"),
        ("nothing", "no search named nothing"),
        ("nothing/1", "no model nothing/1"),
        ("models:/demo/99", "not found"),
        ("0" * 32, "not found"),
        ("~nobody-of-this-name/model", "not a model's folder"),
        ("x" * 5000, "not a valid search name"),
    ]:
        assert cause in command("compare", text, "stored", status=1).err
