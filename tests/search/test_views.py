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
