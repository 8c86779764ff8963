"""Refusals, warnings, channels and timelines, alike from the command, Python, an audit and MLflow's loader."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speaker_platform.prediction.model import Model
from speaker_trainers.audio import decoding
from speaker_trainers.errors import UserPartError
from speaker_trainers.inference import listening, pyfunc
from speaker_trainers.inference.ensemble import UNFAMILIARITY
from speaker_trainers.inference.profiler import Profiler
from stored.samples import VOICE

RATE = 16_000


def write(path, *channels):
    soundfile.write(path, np.array(channels).T, RATE, "FLOAT")
    return path


def hush(seconds):
    return np.random.default_rng(0).normal(0, 3e-4, round(seconds * RATE))


@pytest.fixture(scope="module")
def people(clips, model):
    """Some seconds of each of the synthetic woman and man whom the model is surest of."""
    speakers = model.predict(clips["path"].tolist()).assign(speaker=clips["speaker"].to_numpy())
    sureness = speakers.groupby(["gender", "speaker"])["gender_probability"].sum()
    paths = {gender: clips["path"][clips["speaker"] == sureness[gender].idxmax()] for gender in ("female", "male")}
    return [np.concatenate([decoding.decode(Path(path)).samples for path in own]) for own in paths.values()]


@pytest.fixture
def files(tmp_path, people):
    woman, man = people
    left, right = np.r_[woman, hush(len(man) / RATE)], np.r_[hush(len(woman) / RATE), man]
    return {
        "woman": write(tmp_path / "woman.wav", woman, woman / 2),
        "brief": write(tmp_path / "brief.wav", man[:RATE]),
        "noise": write(tmp_path / "noise.wav", hush(3) * 300),
        "both": write(tmp_path / "both.wav", np.r_[woman, man, hush(3), man]),
        "call": write(tmp_path / "call.wav", left, right),
    }


def about_the_audio(warnings):
    return [each for each in warnings if each in ("short", "several_speakers")]


def test_every_output_has_the_same_refusals_warnings_and_channels(command, package, model, files):
    rows = json.loads(command("predict", package, *files.values(), "--json", status=1).out)
    assert [(Path(row["path"]).stem, row.get("channel"), about_the_audio(row["warnings"])) for row in rows] == [
        ("woman", None, []),
        ("brief", None, ["short"]),
        ("noise", None, []),
        ("both", None, ["several_speakers"]),
        ("call", 0, []),
        ("call", 1, []),
    ]
    assert (rows[2]["error"], rows[2]["age"], rows[2]["speech_seconds"]) == ("no speech", None, 0)
    assert [row["gender"] for row in rows[4:]] == ["female", "male"]
    assert rows[3]["speech_seconds"] < rows[3]["seconds"] - 2

    table = model.predict(list(files.values()))
    command("predict", package, *files.values(), "--out", "out.csv", status=1)
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert table["warnings"].tolist() == written["warnings"].str.split().tolist() == [row["warnings"] for row in rows]
    assert table["speech_seconds"].tolist() == [row["speech_seconds"] for row in rows]
    assert written["channel"].tolist() == ["", "", "", "", "0", "1"]
    shown = command("predict", package, *files.values(), status=1)
    assert "no speech" in shown.out and "short: little speech" in shown.out and "1 several_speakers" in shown.err


def test_a_calls_rows_are_those_of_its_channels_unless_they_are_mixed(model, clips, platform):
    # Always the same two, who talk at once and without long pauses: neither side has anything to lose.
    speakers = clips.groupby("gender")["speaker"].min()
    own = (
        [decoding.decode(Path(path)).samples for path in clips["path"][clips["speaker"] == each]] for each in speakers
    )
    call = write(platform.folder / "call.wav", *(np.concatenate(each)[: 4 * RATE] for each in own))
    named = model.predict(platform.write("list.csv", f"path,channel\n{call},0\n{call},1\n"))
    pd.testing.assert_frame_equal(model.predict(call), named, atol=1e-3)
    (mixed,) = model.predict(call, mix_channels=True)["warnings"]
    assert "several_speakers" in mixed


def test_a_timeline_has_each_voice_and_no_long_pause(model, files, people, platform, monkeypatch):
    woman, man = (len(each) / RATE for each in people)
    runs = []
    monkeypatch.setattr(decoding, "find_speech", lambda *a, find=decoding.find_speech: runs.append(1) or find(*a))
    rows = model.predict([files["both"], files["noise"]], segments=True)
    assert len(runs) == 2 and rows["error"].iloc[-1] == "no speech"

    def gender_at(rows, second):
        return rows["gender"][(rows["start"] <= second) & (second < rows["end"])].tolist()

    moments = [woman / 2, woman + man / 2, woman + man + 1.5, woman + man * 1.5 + 3]
    expected = [["female"], ["male"], [], ["male"]]
    assert [gender_at(rows, second) for second in moments] == expected
    monkeypatch.setattr(listening, "WINDOW_SECONDS", 6.0)
    later = model.predict(
        platform.write("list.csv", f"path,start,end\n{files['both']},1,{rows['end'].max()}\n"), segments=True
    )
    assert [gender_at(later, second) for second in moments] == expected


def with_unfamiliarity(monkeypatch, of_clip):
    def outputs(self, clips, speakers=None, original=Profiler.outputs):
        return original(self, clips, speakers) | {UNFAMILIARITY: np.array([[of_clip(clip)] for clip in clips])}

    monkeypatch.setattr(Profiler, "outputs", outputs)


def test_an_audit_counts_flagged_files_apart_and_time_by_turn(command, package, files, people, monkeypatch):
    with_unfamiliarity(monkeypatch, lambda clip: 0.5)
    audit = command.json("audit", package, *files.values())
    assert (audit["count"], audit["flagged"], audit["unusable"]) == (4, 2, {"no speech": 1})
    assert (audit["calls"], audit["sides"]) == (1, 2)
    lengths = [soundfile.info(file).duration for name, file in files.items() if name != "noise"]
    assert audit["hours"] * 3600 == pytest.approx(sum(lengths), abs=0.01)
    women, men = audit["balance"]["gender"].values()
    assert (women["count"], men["count"], women["flagged"] + men["flagged"]) == (2, 1, 2)
    assert women["share_of_time"] == pytest.approx(len(people[0]) / sum(map(len, people)), abs=0.08)
    assert audit["model_errors"]["gender"]["metric"] == "accuracy"


def test_an_audit_judges_a_broadcast_by_its_turns(command, package, files, monkeypatch):
    whole = soundfile.info(files["both"]).duration
    with_unfamiliarity(monkeypatch, lambda clip: 1.5 if clip.seconds == whole else 0.5)
    assert "unfamiliar" in command.json("predict", package, files["both"])[0]["warnings"]
    audit = command.json("audit", package, files["both"])
    assert "unfamiliar" not in audit["warnings"] and not audit["mostly_unfamiliar"] and audit["model_errors"]
    assert "2 files" in (shown := command("audit", package, files["both"], files["call"]).out) and "2 sides" in shown


def test_a_users_part_that_fails_on_one_clip_spares_the_others(model, files, monkeypatch):
    def outputs(self, clips, speakers=None, original=Profiler.outputs):
        if any(clip.seconds == 1 for clip in clips):
            raise UserPartError("mine.py:feature gave values that are not finite")
        return original(self, clips, speakers)

    (alone,) = model.predict(files["woman"])["age"]
    monkeypatch.setattr(Profiler, "outputs", outputs)
    rows = model.predict([files["woman"], files["brief"]])
    assert rows["error"].tolist() == ["", "mine.py:feature gave values that are not finite"]
    assert rows["age"][0] == pytest.approx(alone)


def test_an_audit_of_unfamiliar_speech_quotes_no_accuracy(command, package, files, monkeypatch):
    with_unfamiliarity(monkeypatch, lambda clip: 1.5)
    audit = command.json("audit", package, *files.values())
    assert (audit["mostly_unfamiliar"], audit["model_errors"], audit["warnings"]["unfamiliar"]) == (True, {}, 5)
    assert {(each["share"], each["share_of_time"]) for each in audit["balance"]["gender"].values()} == {(None, None)}
    shown = command("audit", package, *files.values()).out
    assert "accuracy" not in shown and "unfamiliar" in shown


@pytest.mark.parametrize("beats_baseline", [True, False])
def test_a_model_that_does_not_beat_a_guess_says_so_in_each_row(package, platform, files, beats_baseline):
    file = shutil.copytree(package, platform.folder / "copy") / "data/ensemble/card.json"
    card = json.loads(file.read_text())
    card["scores"]["gender"]["beats_baseline"], card["scores"]["age"]["beats_baseline"] = True, beats_baseline
    file.write_text(json.dumps(card))
    (warnings,) = Model(str(platform.folder / "copy"), platform.home).predict(files["woman"])["warnings"]
    assert ("weak_model" not in warnings) == beats_baseline


def test_mlflows_loader_honours_channels_and_answers_each_row(package, model, files, platform):
    import mlflow.pyfunc

    loaded, call = mlflow.pyfunc.load_model(str(package)), files["call"].read_bytes()
    given = pd.DataFrame({"channel": [0, 1, None, None], "audio": [call, call, call, files["noise"].read_bytes()]})
    rows = loaded.predict(given)
    named = model.predict(platform.write("list.csv", f"path,channel\n{files['call']},0\n{files['call']},1\n"))
    assert rows["age"][:2].tolist() == pytest.approx(named["age"].tolist(), abs=1e-3)
    assert [about_the_audio(each) for each in rows["warnings"]] == [[], [], ["several_speakers"], []]
    assert (rows["error"].tolist(), rows["age"][3]) == (["", "", "", "no speech"], None)
    for wrong in ({"channel": "left"}, {"channel": 0.5}, {"channel": -1}, {"start": 2, "end": 1}):
        with pytest.raises(pyfunc.ImpossibleSegment, match="row 0"):
            loaded.predict({"audio": call, **wrong})


def test_a_first_release_model_refuses_sound_without_speech(stored, command):
    noise = write(stored.folder / "noise.wav", hush(3) * 300)
    rows = json.loads(command("predict", "models:/demo/2", VOICE, noise, "--json", status=1).out)
    assert [row.get("error") for row in rows] == [None, "no speech"]
