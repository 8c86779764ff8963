"""A search with the default front end and views, on synthetic voices."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from commands import SMALL_DEMO, Platform
from speaker_platform.preparation.shards import feature_entries

SPACE = """
search: {finalists: 2, stages: [{name: both, sampler: grid}]}
audio: {speech_only: true, normalize_level: true}
augmentation: {views: true}
features: {mel_bins: 32, mfcc_count: 20}
length: {crop: right}
one_of:
  ridge: {model: {layers: 0}, training: {optimizer: ridge, weight_decay: 0.3}}
  network: {model: {layers: 1, width: 32}, training: {epochs: 20, learning_rate: 0.01, keep: last}}
  folded: {model: {layers: 1, width: 32}, training: {components: 16, learning_rate: 0.01, keep: last}}
  folded_ridge: {model: {layers: 0}, training: {optimizer: ridge, components: 16, weight_decay: 0.3}}
"""


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    platform = Platform(tmp_path_factory.mktemp("views"))
    options = ["--space", platform.write("space.yaml", SPACE), "--tasks", "age,gender", "--cpus", 1, "--name", "s"]
    platform.run("search", *SMALL_DEMO, *options)
    platform.winner = platform.record("s").winner()
    platform.clips = pd.read_parquet(platform.search_folder("s").clips)
    return platform


def test_scores_by_condition_are_of_every_held_out_clip(searched):
    recorded, short, *degraded = searched.winner.conditions
    assert searched.winner.refitted and len(degraded) == 4
    assert recorded.metrics == pytest.approx(searched.winner.held_out)
    assert short.speech_seconds < recorded.speech_seconds
    for condition in searched.winner.conditions:
        assert condition.clips == (searched.clips["split"] != "test").sum()
        # Views that were matched with other clips' labels would score by chance.
        assert condition.metrics["gender_accuracy"] > 0.75 and condition.coverage["age"] > 0.7
    assert len({condition.metrics["age_mae"] for condition in searched.winner.conditions}) == 6


def test_cheap_trials_are_cross_validated_as_they_run_and_each_is_one_run_in_mlflow(searched):
    record, folder = searched.record("s"), searched.search_folder("s")
    folded = [trial for trial in record.trials.values() if trial.start.is_cross_validated]
    assert [trial.branches for trial in folded] == [["folded"], ["folded_ridge"]]
    assert {trial.number for trial in folded} & {member.trial for member in searched.winner.members}
    assert not [end for end in record.fits.values() if end.fit.trial >= 2 and end.fit.data.held_out_fold is not None]
    client = searched.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("demo").experiment_id], "tags.kind = 'trial'")
    logged = {int(run.data.tags["trial"]): run.data.metrics for run in runs}
    assert len(runs) == 4
    for trial in folded:
        assert folder.fit(trial.fit.name).outputs.exists() and not folder.fit(trial.number).weights.exists()
        assert logged[trial.number]["cross_validated_age_mae"] == trial.metrics["age_mae"]
        assert logged[trial.number]["age_mae"] == trial.kept_epoch["age_mae"] != trial.metrics["age_mae"]


def test_no_views_are_made_of_test_clips(searched):
    for entry in feature_entries(searched.home):
        clips = sum(len(pd.read_parquet(index)) for index in entry.folder.glob("*.index"))
        is_view = "alteration" in entry.settings
        assert clips == ((searched.clips["split"] != "test").sum() if is_view else len(searched.clips))
    assert len(feature_entries(searched.home)) == 12


def test_the_registered_model_answers_as_it_was_scored_whatever_the_gain_and_offset(searched):
    scored = pd.read_parquet(searched.search_folder("s").predictions(searched.winner.model, "test")).iloc[:6]
    paths = searched.clips.set_index("utterance")["path"][scored["utterance"]].tolist()
    for number, path in enumerate(paths[:]):
        samples, rate = soundfile.read(path)
        paths.append(searched.folder / f"quiet-{number}.wav")
        soundfile.write(paths[-1], samples * 0.03 + 0.05, rate, "FLOAT")
    ages = np.array([row["age"] for row in searched.json("predict", "s", *paths)])
    assert ages == pytest.approx(np.tile(scored["age_predicted"], 2), abs=0.2)
    assert all("by_length" in each for each in searched.winner.calibration.values())
