"""What one ordinary search leaves behind."""

import shutil

import pandas as pd
import pytest

from commands import SMALL_DEMO


def test_json_has_counts_a_model_and_scores_beside_baselines(finished):
    result = finished.result
    assert result["search"] == "first"
    assert sum(result["trials"].values()) == 16
    assert result["trials"]["failed"] == 0
    assert result["synthetic"] is True
    assert result["champion"] is True
    assert result["test"]["gender"]["accuracy"] > 0.85
    assert result["test"]["age"]["mae"] < result["test"]["age"]["baseline"]
    assert result["test_uses"] == 1


def test_baselines_come_from_speakers_outside_test(finished):
    clips = pd.read_parquet(finished.search_folder("first").clips)
    known, test = clips[clips["split"] != "test"], clips[clips["split"] == "test"]
    assert clips.groupby("speaker")["split"].nunique().max() == 1
    expected = (test["age"] - known["age"].median()).abs().mean()
    assert finished.result["test"]["age"]["baseline"] == pytest.approx(expected)


def test_every_architecture_is_tried(finished):
    backbones = {trial.start.config["model"]["backbone"] for trial in finished.record("first").trials.values()}
    assert backbones == {"mlp", "cnn", "lstm", "cnn_lstm"}


def test_mlflow_has_one_run_per_trial_with_its_true_end(finished):
    record, client = finished.record("first"), finished.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
    (parent,) = (run for run in runs if run.data.tags["kind"] == "search")
    children = {int(run.data.tags["trial"]): run for run in runs if run is not parent}
    assert len(runs) == 17
    assert parent.info.status == "FINISHED"
    for number, trial in record.trials.items():
        run = children[number]
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.tags["data"] == "synthetic"
        assert (run.data.tags["state"], run.info.status) in {("complete", "FINISHED"), ("pruned", "KILLED")}
        assert run.data.tags["state"] == trial.state
        assert run.data.params["backbone"] == trial.start.config["model"]["backbone"]
        assert run.data.metrics["relative_error"] == pytest.approx(trial.cost)
        curve = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "train_loss"))
        assert [value for _, value in curve] == pytest.approx([epoch["train_loss"] for epoch in trial.curve])


def test_registered_model_repeats_the_evaluation_from_raw_files(finished):
    folder = finished.search_folder("first")
    evaluated = pd.read_parquet(folder.predictions(finished.record("first").winner().model, "test"))
    paths = pd.read_parquet(folder.clips).set_index("utterance").loc[evaluated["utterance"], "path"]
    predicted = pd.DataFrame(finished.json("predict", "models:/demo@champion", *paths))
    assert list(predicted["path"]) == list(paths)
    assert list(predicted["age"]) == pytest.approx(list(evaluated["age_predicted"]), abs=0.01)
    assert list(predicted["gender"]) == list(evaluated["gender_predicted"])
    assert list(predicted["accent"]) == list(evaluated["accent_predicted"])


def test_status_lists_it_and_shows_its_result(finished):
    assert [(each["search"], each["state"]) for each in finished.json("status")] == [("first", "finished")]
    shown = finished.run("status", "first").stdout
    assert "synthetic" in shown
    assert "platform predict models:/demo@champion" in shown
    assert "no search named second" in finished.run("status", "second", status=1).stderr


@pytest.fixture
def copy(finished, platform):
    """The finished search in a home that may be changed, with its own copy of the corpus."""
    for name in ("searches", "cache"):
        shutil.copytree(finished.home.root / name, platform.home.root / name)
    platform.data = shutil.copytree(finished.record("first").settings.corpus["data"]["demo"], platform.folder / "data")
    return platform


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (["--seed", 1], "seed: was 0, now 1"),
        (["--tasks", "age"], "tasks: was"),
        (["--split-seed", 3], "corpus split seed: was 0, now 3"),
        (["--space", "other.yaml"], "space model.width: was not set, now 8"),
    ],
)
def test_other_settings_under_the_same_name_are_refused_with_the_difference(copy, change, expected):
    copy.write("other.yaml", "model: {width: 8}\n")
    before = copy.search_folder("first").journal.read_bytes()
    assert expected in copy.run("search", *SMALL_DEMO, "--name", "first", *change, status=1).stderr
    assert copy.search_folder("first").journal.read_bytes() == before


def test_changed_corpus_under_the_same_name_is_refused_with_the_difference(copy):
    min(copy.data.rglob("*.WAV")).unlink()
    refusal = copy.run("search", *SMALL_DEMO, "--data", copy.data, "--name", "first", status=1).stderr
    assert "1 clip gone or unusable" in refusal
    assert copy.json("status", "first")["state"] == "finished"


def test_lost_mlflow_store_is_replayed_from_the_journal_without_a_second_look_at_test(copy, finished):
    again = copy.json("search", "demo", "--name", "first")
    assert (again["test"], again["test_uses"]) == (finished.result["test"], 1)
    assert copy.sql("select count(*) from runs") == [(17,)]
    assert copy.json("predict", "demo", min(copy.data.rglob("*.WAV")))[0]["gender"] in ("female", "male")
