import copy
import os
import shutil

import mlflow
import pytest

from speaker_platform import api
from speaker_platform.tracking.champion import Standing, challenge
from speaker_platform.tracking.registry import register
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store

HOLDER = Standing(
    data="full",
    tasks=["age", "gender"],
    objective="relative_error",
    protocol="validation",
    held_out=0.5,
    validation=0.5,
    speakers=100,
    corpus_speakers=120,
    corpus_clips=1200,
    synthetic=False,
    unseen_speakers=True,
)
SAMPLE = {"data": "sample", "speakers": 10, "corpus_speakers": 12, "corpus_clips": 120, "held_out": 0.1}
LARGER = {"data": "larger", "speakers": 200, "corpus_speakers": 240, "corpus_clips": 2400, "held_out": 0.9}
FEW_CLIPS_EACH = {"data": "thin", "speakers": 120, "corpus_clips": 120, "held_out": 0.1}


@pytest.mark.parametrize(
    ("new", "old", "wins"),
    [
        ({"held_out": 0.4}, {}, True),
        ({"held_out": 0.6, "speakers": 120}, {}, False),
        ({}, {}, False),
        ({"objective": "gender_accuracy", "held_out": 0.6}, {"objective": "gender_accuracy"}, True),
        ({"protocol": "5-fold cross-validation", "held_out": 0.4, "validation": 0.6}, {}, False),
        ({"held_out": 0.1, "validation": 0.1}, {"protocol": "5-fold cross-validation"}, False),
        ({"objective": "age_mae", "held_out": 0.1}, {}, False),
        (SAMPLE, {}, False),
        ({}, SAMPLE, True),
        (FEW_CLIPS_EACH, {}, False),
        ({}, FEW_CLIPS_EACH, True),
        (LARGER, {}, True),
        (LARGER | {"tasks": ["age"]}, {}, False),
        (LARGER | {"tasks": ["age", "gender", "accent"]}, {}, True),
        (LARGER | {"synthetic": True}, {}, False),
        ({}, LARGER | {"synthetic": True}, True),
        (LARGER | {"unseen_speakers": False}, {}, False),
        ({}, LARGER | {"unseen_speakers": False}, True),
    ],
)
def test_who_becomes_champion(new, old, wins):
    new, old = (HOLDER.model_copy(update=changes) for changes in (new, old))
    result, reason = challenge(new, old, "7", promoted_by_hand=False)
    assert result == wins and reason
    assert not challenge(new, old, "7", promoted_by_hand=True)[0]


def test_a_champion_promoted_by_hand_stays_until_it_is_handed_back(finished, package, platform):
    platform.home.root.mkdir()
    record, store = copy.deepcopy(finished.record("first")), Store(platform.home)
    runs = SearchRuns(store, record)

    def enter(name, error):
        model = record.winner().model_copy(
            update={"model": name, "held_out": record.winner().held_out | {"relative_error": error}}
        )
        done = register(store, runs, record, model, lambda folder: shutil.copytree(package / "data/ensemble", folder))
        return done.version, done.champion

    assert [enter("a", 0.5), enter("a", 0.5), enter("b", 0.6)] == [("1", True), ("1", True), ("2", False)]
    assert "platform models unpin demo" in platform.run("models", "promote", "demo", 1).stdout
    assert enter("c", 0.4) == ("3", False)
    listed = [(each["version"], each["champion"], each["pinned"]) for each in platform.json("models")]
    assert listed == [(3, False, False), (2, False, False), (1, True, True)]
    platform.run("models", "unpin", "demo")
    assert enter("d", 0.3) == ("4", True)
    # As the UI does it, and then back to the search's own choice.
    runs.client.set_registered_model_alias("demo", "champion", "2")
    assert enter("e", 0.2) == ("5", False)
    runs.client.set_registered_model_alias("demo", "champion", "4")
    assert enter("f", 0.1) == ("6", False)
    assert "not found" in platform.run("models", "promote", "demo", 99, status=1).stderr
    assert str(runs.client.get_model_version_by_alias("demo", "champion").version) == "4"


def test_loading_a_model_leaves_the_callers_mlflow_alone(finished, monkeypatch):
    monkeypatch.setenv("PLATFORM_HOME", str(finished.home.root))
    before = mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")
    api.load("demo")
    assert (mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")) == before
