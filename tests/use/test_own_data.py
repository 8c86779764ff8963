"""`platform score` and `platform adapt`, on synthetic voices."""

import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from speaker_platform import api
from speaker_platform.corpora.heard import HEARD_FILE
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_trainers.audio.decoding import decode
from speaker_trainers.inference.ensemble import UNFAMILIARITY

COLUMNS = ["path", "speaker", "age", "gender"]


@pytest.fixture
def table(platform):
    def write(clips, name="own.csv"):
        return platform.write(name, clips[[column for column in COLUMNS if column in clips]].to_csv(index=False))

    return write


@pytest.fixture
def others(clips, platform):
    """Sixteen speakers who count as unheard, having other IDs and other samples. They are labelled 30 years older."""
    chosen = clips.drop_duplicates("speaker").sample(16, random_state=0).reset_index(drop=True)
    (platform.folder / "others").mkdir()
    paths = [platform.folder / f"others/{number}.wav" for number in chosen.index]
    for path, original in zip(paths, chosen["path"], strict=True):
        samples, rate = soundfile.read(original)
        soundfile.write(path, samples[1:], rate)
    return chosen.assign(path=paths, speaker="other-" + chosen["speaker"], age=chosen["age"] + 30)


def test_scoring_a_models_own_corpus_repeats_its_test(finished, package, clips, command, table):
    result = command.json("score", package, "csv", "--data", table(clips))
    assert result["speakers_left_out"] == clips["speaker"][clips["split"] != "test"].nunique()
    assert (result["clips"], result["training_speakers_known"]) == ((clips["split"] == "test").sum(), True)
    assert result["unfamiliar_clips"] < result["clips"] / 4
    tested = finished.result["test"]
    for task, keys in {"age": ["mae", "baseline", "prediction_interval_width"], "gender": ["accuracy"]}.items():
        for key in [*keys, "interval"]:
            assert result["scores"][task][key] == pytest.approx(tested[task][key], rel=0.02), key


def test_heard_speakers_are_known_by_id_or_by_audio_and_not_named_in_the_model(package, clips, others, command, table):
    heard = clips[clips["split"] == "train"]
    renamed = table(heard.assign(speaker="new-" + heard["speaker"]))
    assert "nothing is left to score" in command("score", package, "csv", "--data", renamed, status=1).err
    same_ids = table(others.head(6).assign(speaker=heard["speaker"].unique()[:6]))
    assert "--unrelated-speaker-ids" in command("score", package, "csv", "--data", same_ids, status=1).err
    assert (
        "6 clips of 6 speakers" in command("score", package, "csv", "--data", same_ids, "--unrelated-speaker-ids").out
    )
    stored = pd.read_parquet(package / INSIDE_PACKAGE / HEARD_FILE).astype(str).to_numpy()
    assert not {*stored.ravel()} & {*clips["speaker"], *clips["utterance"], *clips["path"]}


def test_a_model_that_does_not_know_its_speakers_says_so(package, clips, command, table, tmp_path):
    copy = shutil.copytree(package, tmp_path / "copy")
    (copy / INSIDE_PACKAGE / HEARD_FILE).unlink()
    result = command.json("score", copy, "csv", "--data", table(clips.head(6)))
    assert not result["training_speakers_known"]
    assert any("flatter" in note for note in result["notes"])


def test_speech_unlike_the_training_speech_is_flagged(model, clips, tmp_path):
    paths = list(clips["path"][clips["split"] == "test"][::2])
    for number, path in enumerate(paths):
        samples, rate = soundfile.read(path)
        soundfile.write(tmp_path / f"{number}.wav", samples, round(rate * 2.2))
    usual, shrill = (model.predict(each).query("error == ''")["warnings"] for each in (paths, tmp_path))
    assert np.mean(["unfamiliar" in each for each in usual]) < 0.4
    assert np.mean(["unfamiliar" in each for each in shrill]) > 0.75


def test_adapting_registers_a_better_version_that_can_be_used_and_deleted(package, others, command, table, platform):
    data = table(others.head(12).drop(columns="gender"))
    unlabelled = [word for path in others["path"][12:14] for word in ("--unlabelled", path)]
    result = command.json("adapt", package, "csv", "--data", data, "--model-name", "older", *unlabelled)
    age = result["tasks"]["age"]
    assert (result["model"], result["unlabelled_clips"], list(result["tasks"])) == ("models:/older/1", 2, ["age"])
    assert age["verdict"] == "better"
    assert max(age["adapted"], age["without_unlabelled"]) < age["before"] / 2

    fresh, adapted = others[12:], api.load("older")
    old, new = (model.predict(list(fresh["path"])).set_axis(fresh.index) for model in (api.load(package), adapted))
    assert (new["age"] - fresh["age"]).abs().mean() < (old["age"] - fresh["age"]).abs().mean() / 2
    assert list(new["gender_probability"]) == pytest.approx(list(old["gender_probability"]))
    # Gender stays as it was, and so must the speech that counts as familiar.
    audio = [decode(path) for path in fresh["path"]]
    distances = [model.profiler.outputs(audio)[UNFAMILIARITY] for model in (api.load(package), adapted)]
    assert np.array_equal(*distances)
    assert "2 model-labelled clips" in adapted.card.markdown()
    assert str(package) not in adapted.card.model_dump_json()
    assert command.json("score", "older", "csv", "--data", table(others))["speakers_left_out"] == 12
    assert [each["role"] for each in command.json("models")] == ["adapted"]
    assert "has no search" in command("report", "models:/older/1", status=1).err
    command("delete", "models:/older/1", "--with-champion", "--yes")
    assert command.json("models") == []
    assert not list(platform.home.mlflow.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda others: others.head(9), [], "labelled for 9 new speakers, and needs 10"),
        (lambda others: others.assign(gender="female"), ["--tasks", "gender"], "every speaker has the same label"),
        (lambda others: others, ["--tasks", "height"], "A new task needs a search"),
        (lambda others: others, ["--unlabelled", "absent.wav"], "absent.wav: missing"),
        (lambda others: others, ["--model-name", "a/b"], "model name"),
    ],
)
def test_what_cannot_be_adapted_is_refused(package, others, command, table, change, options, message):
    assert message in command("adapt", package, "csv", "--data", table(change(others)), *options, status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stored", "heads"])
def test_a_model_of_the_first_release_is_adapted_and_stays_champion(stored, others, command, table, name):
    before = {each["uri"] for each in command.json("models") if each["champion"]}
    printed = command("adapt", f"searches:/{name}", "csv", "--data", table(others))
    assert "The champion stays" in printed.out
    assert "does not record" not in printed.err
    assert {each["uri"] for each in command.json("models") if each["champion"]} == before
