"""What each release stored opens whole. If this fails, read the old format too; never write the samples again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from commands import Platform
from speaker_platform.files import read_sealed
from speaker_platform.record.events import JOURNAL_FORMAT
from speaker_platform.search.folds import Folds
from speaker_platform.search.planning import reopen_search
from speaker_platform.search.workers.runtime import Hardware
from speaker_trainers.audio.decoding import decode
from speaker_trainers.config import TrialConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.formats import MODEL_FORMAT
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.tasks.targets import Target
from stored.samples import VOICE, assert_predicts_as_stored, expected, snapshot, unpack
from trainers.tiny_weights import tiny_encoder

FORMATS = range(1, max(JOURNAL_FORMAT, MODEL_FORMAT) + 1)


def holds(now, then):
    """Whether all that was printed then is still printed. A release may add to it."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    return now == then


@pytest.mark.parametrize("version", FORMATS)
def test_searches_and_models_say_and_predict_what_they_did(version, platform, command):
    unpack(version, platform.folder)
    shutil.rmtree(platform.folder / "encoder")
    then = expected(version)
    for search in then["searches"]:
        assert holds(command.json("status", search["search"]), search)
        command("report", search["search"], "--out", "report.html")
        assert f"{search['test']['age']['mae']:.2f}" in (platform.folder / "report.html").read_text()
    for now, model in zip(command.json("models"), then["models"], strict=True):
        assert holds(now, model)
        if model["role"] == "winner":
            (tested,) = (each["test"] for each in then["searches"] if each["model"] == model["uri"])
            assert now["not_shown_to_beat_baseline"] == [task for task in tested if not tested[task]["beats_baseline"]]
        (row,) = command.json("predict", model["uri"], VOICE)
        assert_predicts_as_stored(row, version, model["uri"])


@pytest.mark.parametrize("version", FORMATS)
def test_each_trials_weights_or_held_out_outputs_still_give_its_score(version, platform, command):
    unpack(version, platform.folder)
    for name in ("stored", "heads"):
        record, corpus = platform.record(name), reopen_search(name, platform.home, Hardware()).corpus
        stored = pd.read_parquet(platform.search_folder(name).clips).set_index("utterance")
        clips = corpus.clips.assign(split=corpus.clips["utterance"].map(stored["split"]))
        train, validation = (clips[clips["split"] == split] for split in ("train", "validation"))
        targets = {task: Target.fit(train[task]) for task in record.settings.tasks}
        audio = [decode(Path(path)) for path in validation["path"]]
        for trial in record.trials.values():
            if trial.start.is_cross_validated:
                outputs = safetensors.numpy.load(read_sealed(platform.search_folder(name).fit(trial.fit.name).outputs))
                folds = Folds(replace(corpus, clips=clips.assign(seconds=0)))
                ages = clips["age"].to_numpy()[folds.held_out_by(trial.fit.data)]
                assert np.abs(outputs["age"][:, 0] - ages).mean() == pytest.approx(trial.metrics["age_mae"], abs=0.01)
                continue
            description = ModelDescription(config=TrialConfig.model_validate(trial.start.config), targets=targets)
            model = TrainedModel(description, read_sealed(platform.search_folder(name).fit(trial.number).weights))
            errors = np.abs(SpeakerModel.of(model)(audio)["age"][:, 0] - validation["age"])
            assert errors.mean() == pytest.approx(trial.metrics["age_mae"], abs=0.01)


def test_a_copy_of_a_first_release_home_is_extended_and_leaves_the_original_alone(stored, command, monkeypatch):
    command("models")
    before = snapshot(stored.home.root)
    copy = Platform(stored.folder / "a copy? #1 of 100%20")
    shutil.copytree(stored.home.root, copy.home.root)
    trials = {number: trial.curve for number, trial in copy.record("stored").trials.items()}

    result = copy.json("search", "demo", "--name", "stored", "--trials", 6)

    assert snapshot(stored.home.root) == before
    assert sorted(path.name for path in stored.folder.iterdir()) == [copy.folder.name, "encoder", "home"]
    assert not any(copy.home.scratch.iterdir())
    record = copy.record("stored")
    assert len(record.trials) == 6 and all(record.trials[number].curve == curve for number, curve in trials.items())
    # The first release then refuses it as newer, instead of calling its new lines damaged.
    assert json.loads(copy.search_folder("stored").journal.read_text().partition("\n")[0])["format"] == JOURNAL_FORMAT
    assert copy.sql("select count(*) from runs") == [(7 + 3,)]
    shutil.rmtree(stored.home.root)
    monkeypatch.setenv("PLATFORM_HOME", str(copy.home.root.rename(stored.folder / "moved")))
    assert result["model"] in [each["uri"] for each in command.json("models") if each["version"] > 2]
    assert 18 < command.json("predict", result["model"], VOICE)[0]["age"] < 72
    assert_predicts_as_stored(command.json("predict", "models:/demo/2", VOICE)[0], 1, "models:/demo/2")


@pytest.mark.slow
def test_a_first_release_trial_is_registered_only_with_the_encoder_that_it_was_trained_on(stored, command):
    encoder, before = stored.folder / "encoder", stored.record("heads")
    encoder.rename(stored.folder / "original")
    tiny_encoder(encoder, "wav2vec2", seed=1)
    for words in (["register", "heads/1"], ["search", "demo", "--name", "heads", "--trials", 3]):
        assert "the encoder ./encoder has changed since heads began" in stored.run(*words, status=1).stderr
    after = stored.record("heads")
    assert (after.models, after.tests, after.closed) == (before.models, before.tests, before.closed)

    shutil.rmtree(encoder)
    (stored.folder / "original").rename(encoder)
    assert "Registered models:/heads/2" in stored.run("register", "heads/1").stdout
    picked = list(stored.record("heads").models.values())[-1]
    assert picked.held_out["age_mae"] == pytest.approx(before.trials[1].metrics["age_mae"], abs=0.01)


def test_a_model_that_does_not_predict_what_was_scored_is_not_registered(stored, command):
    command("delete", "models:/demo/2", "--with-champion", "--yes")
    folder, trial = stored.search_folder("stored"), stored.record("stored").winner().members[0].trial
    # Whole and of the right shape, but not the weights that were scored.
    shutil.copy(folder.fit(f"{trial}-fold0-0").weights, folder.fit(f"{trial}-all-0").weights)
    refusal = stored.run("search", "demo", "--name", "stored", status=1).stderr
    assert "not registered, because it does not predict what was scored" in refusal
    assert "models:/demo/3" not in command("models").out
