import os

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
ACCURACY, FOLDS = {"objective": "gender_accuracy"}, {"protocol": "5-fold cross-validation"}


@pytest.mark.parametrize(
    ("new", "old", "wins", "reason"),
    [
        ({"held_out": 0.4}, {}, True, "held-out relative_error of 0.400 is better than version 7's 0.500"),
        ({"held_out": 0.6, "speakers": 120}, {}, False, "0.600 is no better than"),
        ({"held_out": 0.49999}, {}, True, "0.49999 is better than version 7's 0.5"),
        ({}, {}, False, "no better"),
        (ACCURACY | {"held_out": 0.6}, ACCURACY, True, "60.0% is better"),
        (FOLDS | {"held_out": 0.4, "validation": 0.6}, {}, False, "validation relative_error of 0.600"),
        ({"held_out": 0.45, "validation": 0.45}, FOLDS | {"held_out": 0.3}, True, "validation relative_error"),
        ({"objective": "age_mae", "held_out": 0.1}, {}, False, "(another objective), and the new model's corpus is no"),
        ({"data": "split again", "held_out": 0.1}, {}, False, "both have 120 speakers and 1,200 clips"),
        (SAMPLE, {}, False, "smaller: 12 speakers and 120 clips outside test, against version 7's 120 speakers"),
        ({}, SAMPLE, True, "larger"),
        (FEW_CLIPS_EACH, {}, False, "smaller"),
        ({}, FEW_CLIPS_EACH, True, "larger"),
        (LARGER | {"tasks": ["age"]}, {}, False, "version 7 predicts gender"),
        (LARGER | {"tasks": ["age", "gender", "accent"]}, {}, True, "(other tasks)"),
        (LARGER | {"synthetic": True}, {}, False, "the new model learned from synthetic voices"),
        ({}, LARGER | {"synthetic": True}, True, "version 7 learned from synthetic voices"),
        (LARGER | {"unseen_speakers": False}, {}, False, "the new model was scored on speakers that it trained on"),
        ({}, LARGER | {"unseen_speakers": False}, True, "version 7 was scored on"),
        ({"held_out": 0.9}, {"misscored": True}, True, "version 7's `normalize: speaker` was not scored one file at"),
        ({"synthetic": True}, {"misscored": True}, False, "the new model learned from synthetic voices"),
    ],
)
def test_who_becomes_champion_and_why(new, old, wins, reason):
    result, explanation = challenge(HOLDER.model_copy(update=new), HOLDER.model_copy(update=old), "7")
    assert result == wins
    assert reason in explanation


@pytest.fixture
def enter(finished, package, platform, command):
    """Registers the finished search's winner in an empty home, under another name and with another score."""
    platform.home.root.mkdir()
    record, store = finished.record("first"), Store(platform.home)
    runs = SearchRuns(store, record)

    def enter(name, error):
        held_out = record.winner().held_out | {"relative_error": error}
        done = register(
            store, runs, record, record.winner().model_copy(update={"model": name, "held_out": held_out}), package
        )
        return done.version, done.champion

    return enter


def test_a_champion_promoted_by_hand_stays_until_it_is_handed_back(enter, command, platform):
    assert [enter("a", 0.5), enter("a", 0.5), enter("b", 0.6)] == [("1", True), ("1", True), ("2", False)]
    assert "platform models unpin demo" in command("models", "promote", "demo", 1).out
    assert enter("c", 0.4) == ("3", False)
    listed = [(each["version"], each["champion"], each["pinned"]) for each in command.json("models")]
    assert listed == [(3, False, False), (2, False, False), (1, True, True)]
    command("models", "unpin", "demo")
    assert enter("d", 0.3) == ("4", True)
    assert "not found" in command("models", "promote", "demo", 99, status=1).err

    # As the UI does it: away and back, with no search in between to notice.
    client = platform.mlflow()
    for version in ("2", "4"):
        client.set_registered_model_alias("demo", "champion", version)
    assert enter("e", 0.2) == ("5", False)
    command("models", "unpin", "demo")
    client.delete_registered_model_alias("demo", "champion")
    client.set_registered_model_alias("demo", "champion", "4")
    assert enter("f", 0.1) == ("6", False)
    command("models", "unpin", "demo")
    client.set_registered_model_alias("demo", "staging", "2")
    assert enter("g", 0.05) == ("7", True)


def test_copies_of_a_search_that_share_a_store_get_versions_of_their_own(enter, platform):
    assert [enter("winner-3", 0.5), enter("winner-3", 0.4)] == [("1", True), ("2", True)]
    assert len(platform.sql("select distinct source from model_versions")) == 2


def test_other_peoples_models_are_passed_over(enter, command, platform):
    enter("a", 0.5)
    client = platform.mlflow()
    client.create_registered_model("theirs")
    ours = dict(client.get_model_version("demo", "1").tags)
    for tags in ({}, {"model_id": "m-1"}, {"standing": "good"}, ours | {"standing": "{}"}):
        for name in ("theirs", "demo"):
            client.create_model_version(name, "s3://their/model", tags=tags)
    assert [each["uri"] for each in command.json("models")] == ["models:/demo/1"]
    client.set_registered_model_alias("demo", "champion", "4")
    assert enter("b", 0.1) == ("6", False)
    assert "no search made version 4" in command("models", "unpin", "demo", status=1).err


def test_a_model_says_where_it_is_not_shown_to_beat_the_baseline(finished, package, clips, command, monkeypatch):
    monkeypatch.setenv("PLATFORM_HOME", str(finished.home.root))
    unproven = [task for task, scores in finished.result["test"].items() if not scores["beats_baseline"]]
    assert 0 < len(unproven) < len(finished.result["test"])
    (champion,) = (each for each in command.json("models") if each["champion"])
    assert champion["not_shown_to_beat_baseline"] == unproven
    assert "baseline" in command("models").out
    warning = f"not shown to beat a guess made without audio for: {', '.join(unproven)}."
    assert warning in (package / "MODEL_CARD.md").read_text()
    assert warning in command("predict", "demo", clips["path"].iloc[0], "--json").err


def test_loading_a_model_leaves_the_callers_mlflow_alone(finished, monkeypatch):
    monkeypatch.setenv("PLATFORM_HOME", str(finished.home.root))
    before = mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")
    api.load("demo")
    assert (mlflow.get_tracking_uri(), os.environ.get("MLFLOW_TRACKING_URI")) == before
