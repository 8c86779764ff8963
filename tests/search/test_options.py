"""`--objective`, `tasks.only` and `--test-on` through the command line, in one search on synthetic voices."""

import json
import shutil

import pandas as pd
import pytest
import soundfile

from commands import SMALL_DEMO, Platform
from speaker_platform import api

SPACE = """
search: {finalists: 0, pruning: false}
features: {mel_bins: 32, mfcc_count: 20}
length: {crop: right}
model: {width: 32}
tasks: {only: {choice: [gender, all]}}
training: {epochs: 12, learning_rate: {log_uniform: [1e-3, 3e-2]}}
"""
TEST_ON = ["--test-on", "csv=other/mixed.csv", "--test-on", "csv=other/plain.csv"]


def as_flac(clip, folder):
    samples, rate = soundfile.read(clip["path"], dtype="int16")
    soundfile.write(path := folder / f"{clip['utterance']}.flac", samples, rate)
    return str(path)


@pytest.fixture(scope="module")
def searched(finished, tmp_path_factory):
    """Its two tables hold the search's test speakers. `mixed` adds two kinds of training speaker."""
    platform = Platform(tmp_path_factory.mktemp("options"))
    (folder := platform.folder / "other").mkdir()
    clips = pd.read_parquet(finished.search_folder("first").clips)
    clips = clips[["utterance", "path", "speaker", "split", "age", "gender"]]
    unseen, train = clips[clips["split"] == "test"], clips[clips["split"] == "train"]
    copied, namesake = train["speaker"].unique()[:2]
    first, last = unseen["speaker"].unique()[[0, -1]]
    platform.tables = tables = {
        "plain": unseen[unseen["speaker"] != last],
        "unseen": unseen[unseen["speaker"] != first],
    }
    tables["namesake"] = unseen[unseen["speaker"] == first].assign(speaker=namesake.upper())
    # Only its samples show who this is: the ID and the files are new.
    copies = train[train["speaker"] == copied].assign(speaker="stranger")
    copies["path"] = copies.apply(as_flac, axis="columns", folder=folder)
    tables["mixed"] = pd.concat([tables["unseen"], tables["namesake"], copies])
    for name in ("mixed", "plain"):
        tables[name].drop(columns="split").to_csv(folder / f"{name}.csv", index=False)
    shutil.copytree(finished.home.corpora, platform.home.corpora)
    options = ["--space", platform.write("space.yaml", SPACE), "--trials", 8, "--cpus", 1, "--name", "s"]
    platform.result = platform.json("search", *SMALL_DEMO, *options, "--objective", "Accent.Accuracy", *TEST_ON)
    return platform


@pytest.fixture(scope="module")
def errors(searched):
    """Each test clip's error in years, from the registered model and the clip's file."""
    clips = pd.concat([searched.tables["unseen"], searched.tables["namesake"]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLATFORM_HOME", str(searched.home.root))
        predicted = api.predict(searched.result["model"], list(clips["path"]))
    return (clips["age"] - predicted["age"].to_numpy()).abs()


def test_the_objective_chooses_each_epoch_and_the_winner(searched):
    trials = [trial for trial in searched.record("s").trials.values() if trial.start.is_full_fidelity]
    curves = {trial.number: pd.DataFrame(trial.curve) for trial in trials}
    chosen = [trial.best_epoch for trial in trials]
    assert chosen == [curve["accent_accuracy"].idxmax() for curve in curves.values()]
    assert chosen != [curve["relative_error"].idxmin() for curve in curves.values()]
    best = max(curves, key=lambda number: curves[number]["accent_accuracy"].max())
    assert searched.result["members"] == [best]
    assert searched.result["held_out"]["accent_accuracy"] == pytest.approx(curves[best]["accent_accuracy"].max())


def test_an_unknown_objective_is_refused_with_the_known_ones(searched):
    refusal = searched.run("search", *SMALL_DEMO, "--objective", "age_mae,age_accuracy", status=1).stderr
    assert "unknown metric age_accuracy" in refusal and "age_rmse" in refusal


def test_mlflow_ranks_only_the_trials_that_can_win(searched):
    record, client = searched.record("s"), searched.mlflow()
    experiment, contenders = client.get_experiment_by_name("demo"), record.contenders()

    def listed(view):
        state = json.loads(json.loads(experiment.tags[f"mlflow.sharedViewState.{view}"])["state"])
        order = [f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"] if "orderByKey" in state else []
        return client.search_runs([experiment.experiment_id], state["searchFilter"], order_by=order)

    ranking = [run.data.metrics["accent_accuracy"] for run in listed(record.created.id)]
    assert ranking == pytest.approx([trial.metrics["accent_accuracy"] for trial in contenders])
    others = listed(f"{record.created.id}-others")
    assert len(others) == 8 - len(contenders) > 0
    assert all("relative_error" not in run.data.metrics and "gender_accuracy" in run.data.metrics for run in others)


def test_each_table_is_scored_on_its_unheard_speakers_alone(searched, errors):
    scores = {name: each["age"] for name, each in searched.result["test_on"].items()}
    assert set(scores) == {"other-mixed", "other-plain"}
    for name, expected in (("other-mixed", "unseen"), ("other-plain", "plain")):
        rows = searched.tables[expected]
        assert (scores[name]["clips"], scores[name]["speakers"]) == (len(rows), rows["speaker"].nunique())
        assert scores[name]["mae"] == pytest.approx(errors[rows.index].mean(), abs=0.01)
    assert any(
        "not scoring 2 speakers" in note and "--unrelated-speaker-ids" in note for note in searched.result["notes"]
    )


def test_a_table_of_training_speakers_is_refused_before_any_trial(searched):
    searched.tables["namesake"].to_csv(searched.folder / "namesake.csv", index=False)
    refusal = searched.run("search", *SMALL_DEMO, "--name", "t", "--test-on", "csv=namesake.csv", status=1).stderr
    assert "nothing is left to score" in refusal and "--unrelated-speaker-ids" in refusal
    assert not searched.search_folder("t").journal.exists()


def test_saying_that_ids_are_unrelated_scores_the_namesake_but_never_the_same_audio(searched, errors):
    again = searched.json("search", "demo", "--name", "s", "--unrelated-speaker-ids")
    age = again["test_on"]["other-mixed"]["age"]
    assert (age["clips"], age["mae"]) == (len(errors), pytest.approx(errors.mean(), abs=0.01))
    # The plain table's clips are as before, so they are not looked at again.
    assert again["test_uses"] == searched.result["test_uses"] + 1
    assert again["test_on"]["other-plain"] == searched.result["test_on"]["other-plain"]
