import csv
import json
import os
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import soundfile

from speaker_platform.errors import PlatformError
from speaker_platform.prediction import running
from speaker_platform.prediction.inputs import Clip
from speaker_platform.prediction.running import load_profiler, predict_clips
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.audio.decoding import decode
from speaker_trainers.inference import listening
from trainers.audio_files import by_ffmpeg, compressed_call


def test_a_table_gets_the_predictions_that_the_test_split_got(finished, clips, platform, package):
    test = clips[clips["split"] == "test"]
    table = platform.write("list.csv", "Test files\n\n" + test[["speaker", "path"]].to_csv(index=False, sep=";"))
    rows = pd.DataFrame(platform.json("predict", package, table))
    model = finished.record("first").winner().model
    stored = pd.read_parquet(finished.search_folder("first").predictions(model, "test"))
    assert rows["path"].tolist() == test["path"].tolist()
    assert rows["gender"].tolist() == stored["gender_predicted"].tolist()
    np.testing.assert_allclose(rows["age"], stored["age_predicted"], atol=1e-3)
    np.testing.assert_allclose(rows["age_interval"].tolist(), stored[["age_low", "age_high"]], atol=1e-3)
    assert rows["synthetic_model"].all()


@pytest.fixture
def mixed(tmp_path, clips):
    folder = tmp_path / "mixed"
    (folder / "deeper").mkdir(parents=True)
    for name in ("a.wav", "a.flac", "deeper/=1+1.WAV", os.fsdecode(b"caf\xe9.wav"), "._a.wav"):
        shutil.copy(clips["path"].iloc[0], folder / name)
    soundfile.write(folder / "silent.wav", np.zeros(16000), 16000)
    (folder / "text.mp3").write_text("not audio")
    (folder / "notes.txt").write_text("not listed")
    os.mkfifo(folder / "pipe.wav")
    return folder


@pytest.mark.slow
def test_a_folder_through_ray_gives_reasons_and_the_same_answers_as_without(platform, package, model, mixed):
    platform.run("predict", package, "mixed", "gone.wav", "--ray", "--out", "out.csv", status=1)
    written = pd.read_csv(platform.folder / "out.csv").fillna({"error": ""}).set_index("path")
    assert written["error"].to_dict() == {
        **dict.fromkeys(["mixed/a.flac", "mixed/a.wav", "mixed/caf\\xe9.wav", "mixed/deeper/=1+1.WAV"], ""),
        "mixed/pipe.wav": "not a file",
        "mixed/silent.wav": "silent",
        "mixed/text.mp3": "undecodable",
        "gone.wav": "missing file",
    }
    np.testing.assert_allclose(written["age"], model.predict([mixed, "gone.wav"])["age"], atol=1e-3)
    assert (written["age"].isna() == (written["error"] != "")).all()


def test_labels_stay_text_in_a_spreadsheet(hostile, clips, tmp_path):
    files = clips.groupby("gender")["path"].head(6)
    hostile.run("predict", "own", *files, "--out", tmp_path / "out.csv")
    cells = {row["accent"] for row in csv.DictReader((tmp_path / "out.csv").open())}
    assert "'=1+1" in cells and "=1+1" not in cells


def test_the_default_output_shows_uncertainty_and_says_synthetic(finished, clips, model):
    path = clips["path"].iloc[0]
    (row,) = model.predict(path).to_dict("records")
    shown = finished.run("predict", "models:/demo@champion", path).stdout
    assert f"{row['age']:.1f} ({row['age_low']:.1f} to {row['age_high']:.1f})" in shown
    assert "synthetic" in shown


def test_a_speaker_gets_the_mean_of_their_usable_clips(model, clips, platform):
    two = clips[clips["speaker"].isin(clips["speaker"].unique()[:2])]
    listed = two[["path", "speaker"]].to_csv(index=False) + f"gone.wav,{two['speaker'].iloc[0].upper()}\n"
    speakers = model.predict(platform.write("list.csv", listed), per_speaker=True)
    assert speakers[["clips", "unusable"]].to_numpy().tolist() == [[3, 1], [3, 0]]
    each = model.predict(two["path"].tolist())["age"].to_numpy().reshape(2, 3)
    np.testing.assert_allclose(speakers["age"], each.mean(axis=1), atol=1e-3)
    by_folder = model.predict(sorted({Path(path).parent for path in two["path"]}), per_speaker=True)
    np.testing.assert_allclose(sorted(by_folder["age"]), sorted(speakers["age"]), atol=1e-3)


def test_a_tables_segments_are_honoured(model, clips, platform):
    path = clips["path"].iloc[0]
    rows = model.predict(platform.write("list.csv", f"file,start,end\n{path},0.5,1.25\n{path},2,1\n{path},0,99\n"))
    (expected,) = model.profiler.ensemble.read(model.profiler.outputs([decode(Path(path), start=0.5, end=1.25)]))
    assert rows["age"][0] == pytest.approx(expected["age"], abs=1e-3)
    assert [error.split()[0] for error in rows["error"][1:]] == ["impossible", "truncated"]


def test_manifests_and_audio_inside_a_table_get_the_answers_of_their_files(model, clips, platform):
    paths = clips["path"].iloc[:2].tolist()
    lines = "".join(json.dumps({"audio_filepath": path, "offset": 0.5, "duration": 0.75}) + "\n" for path in paths)
    segments = "path,start,end\n" + "".join(f"{path},0.5,1.25\n" for path in paths)
    by_manifest = model.predict(platform.write("manifest.jsonl", lines))
    pd.testing.assert_frame_equal(by_manifest, model.predict(platform.write("list.csv", segments)))
    assert by_manifest["seconds"].tolist() == [0.75, 0.75]

    inside = [{"bytes": Path(path).read_bytes(), "path": f"{number}.wav"} for number, path in enumerate(paths)]
    pd.DataFrame({"audio": inside}).to_parquet(table := platform.folder / "voices.parquet")
    rows = model.predict(table)
    assert rows["path"].tolist() == [f"{table}/0.wav", f"{table}/1.wav"]
    np.testing.assert_allclose(rows["age"], model.predict(paths)["age"], atol=1e-3)


def test_an_audit_counts_what_it_passed_over_and_left_out(finished, clips, tmp_path):
    path = clips["path"].iloc[0]
    (folder := tmp_path / "calls").mkdir()
    (folder / "browser.webm").write_bytes(by_ffmpeg(decode(Path(path)).samples, "webm", "libopus", piped=True))
    (folder / "call.sph").write_bytes(compressed_call())
    (folder / "notes.txt").write_text("not audio")
    (table := tmp_path / "list.csv").write_text(f"path,start,end\n{path},2,1\n{path},3,1\n{path},0,1\n")
    run = finished.run("audit", "demo", folder, table, "--json")
    audit = json.loads(run.stdout)
    assert (audit["count"], audit["passed_over"]) == (2, 1)
    assert sorted(audit["unusable"].values()) == [1, 2]
    assert any("sph2pipe" in reason for reason in audit["unusable"])
    assert "Passed over 1 file" in run.stderr


def _write(path, samples):
    if path.suffix != ".mp3":
        return soundfile.write(path, samples, 16000)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate = 16000
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            container.mux(packet)


@pytest.mark.parametrize("ending", [".wav", ".mp3"])
@pytest.mark.parametrize("seconds", [1.0, 4.0, 4.03, 11.7, 12.0, 13.0])
def test_windows_cover_a_recording_once(tmp_path, monkeypatch, ending, seconds):
    monkeypatch.setattr(listening, "WINDOW_SECONDS", 4.0)
    _write(path := tmp_path / f"long{ending}", 0.3 * np.sin(np.arange(round(seconds * 16000)) ** 1.2 / 60))
    parts = [window.samples for _, window in listening.windows(listening.Recording(path))]
    joined, whole = np.concatenate(parts), decode(path).samples
    assert max(map(len, parts)) <= 4 * 16000
    assert 0 <= len(whole) - len(joined) < 1600
    np.testing.assert_allclose(joined, whole[: len(joined)], atol=1e-3)


def test_a_gap_in_the_timestamps_does_not_end_a_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "WINDOW_SECONDS", 4.0)
    noise = np.random.default_rng(0).integers(-3000, 3000, (1, 1600), np.int16)
    with av.open(path := tmp_path / "call.mka", "w") as container:
        stream = container.add_stream("pcm_s16le", rate=16_000, layout="mono")
        for tenth in (*range(10), *range(15, 600)):
            frame = av.AudioFrame.from_ndarray(noise, layout="mono")
            frame.rate, frame.pts, frame.time_base = 16_000, tenth * 1600, Fraction(1, 16_000)
            container.mux(stream.encode(frame))
    total = sum(window.seconds for _, window in listening.windows(listening.Recording(path)))
    assert total == pytest.approx(59.5, abs=1)


def test_two_minutes_are_read_whole_and_more_in_windows_without_the_silence(model, clips, tmp_path):
    first, second = (np.resize(decode(Path(path)).samples, 120 * 16000) for path in clips["path"].iloc[[0, -1]])
    parts = {"first": first, "second": second[: 60 * 16000], "long": np.r_[first, first * 0, second[: 60 * 16000]]}
    for name, samples in parts.items():
        _write(tmp_path / f"{name}.wav", samples)
    rows = model.predict([tmp_path / f"{name}.wav" for name in parts])
    (whole,) = model.profiler.ensemble.read(model.profiler.outputs([decode(tmp_path / "first.wav")]))
    assert rows["age"][0] == pytest.approx(whole["age"], abs=1e-3)
    assert rows["age"][2] == pytest.approx(np.average(rows["age"][:2], weights=rows["speech_seconds"][:2]), abs=1e-3)
    assert rows["seconds"].tolist() == [120, 60, 180]


def test_audio_that_overflows_the_network_gets_a_reason_and_spares_the_rest(model, clips, tmp_path):
    soundfile.write(tmp_path / "huge.wav", np.random.default_rng(0).normal(size=16000) * 1e36, 16000, "FLOAT")
    rows = model.predict([tmp_path / "huge.wav", clips["path"].iloc[0]])
    assert rows["error"].astype(bool).tolist() == [True, False]
    assert rows["age"].isna().tolist() == [True, False]


def test_bad_requests_name_their_cause(platform, model, package):
    (platform.folder / "empty").mkdir()
    table = platform.write("list.csv", "path\na.wav\n")
    assert "no audio files" in platform.run("predict", package, "empty", status=1).stderr
    assert "Will not write" in platform.run("predict", "demo", table, "--out", "list.csv", status=1).stderr
    with pytest.raises(PlatformError, match=r"list\.csv has no speaker column"):
        model.predict(table, per_speaker=True)
    with pytest.raises(PlatformError, match="no column named path"):
        model.predict(platform.write("other.csv", "name\na.wav\n"))


def test_an_audit_counts_the_models_labels_beside_its_errors(finished, clips, model, capsys):
    from speaker_platform.cli.audit import _show

    folder = os.path.commonpath(clips["path"][clips["split"] == "test"].tolist())
    audit, rows = finished.json("audit", "demo", folder), model.predict(folder)
    assert (audit["labels"], audit["count"], audit["synthetic_model"]) == ("model-labelled", len(rows), True)
    found = {task: {g: each["count"] for g, each in groups.items()} for task, groups in audit["balance"].items()}
    is_flagged = rows["warnings"].map(lambda each: bool(set(each) - {"weak_model"}))
    assert audit["flagged"] == is_flagged.sum() < len(rows) / 2
    rows = rows[~is_flagged]
    assert found["gender"] == {group: (rows["gender"] == group).sum() for group in ("female", "male")}
    assert found["age"]["thirties"] == rows["age"].between(30, 40, "left").sum()
    assert sum(found["age"].values()) == len(rows)
    assert audit["model_errors"]["age"]["value"] == finished.result["test"]["age"]["mae"]
    _show(audit)
    shown = capsys.readouterr().out
    assert "gender (model-labelled)" in shown and f"{audit['model_errors']['age']['value']:.2f}" in shown


def test_a_node_without_the_files_fetches_the_model_and_the_audio(model, clips, tmp_path, monkeypatch):
    class Elsewhere(HeadFiles):
        are_here = False

        def call(self, function, *arguments):
            return function(*arguments)

    monkeypatch.setenv("PLATFORM_HOME", str(tmp_path / "worker"))
    folder = running._unpacked(running._archived(model.folder, tmp_path), Elsewhere())
    assert folder.is_relative_to(tmp_path / "worker")
    listed = [Clip(clips["path"].iloc[0]), Clip(str(tmp_path / "gone.wav"))]
    usable, gone = predict_clips(load_profiler(folder, "copy"), listed, Elsewhere())
    assert usable.outputs["age"] == pytest.approx(model.predict_clips(listed)[0].outputs["age"])
    assert gone.problem == "unreadable file"
