"""`platform export`, as it is typed."""

import json
import shutil

import numpy as np
import pytest

from speaker_trainers.audio.decoding import decode
from speaker_trainers.export import model as exporter
from speaker_trainers.inference.exported import waveform_of
from speaker_trainers.onnx_runtime import open_session
from stored.samples import VOICE


def test_a_model_of_the_first_release_runs_in_plain_onnx_runtime_as_it_predicts(stored, command):
    shutil.rmtree(stored.folder / "encoder")
    (expected,) = command.json("predict", "heads", VOICE)

    result = command.json("export", "heads", "--out", "model.onnx", "--check", VOICE)

    session = open_session(stored.folder / "model.onnx")
    age, interval, gender = session.run(["age", "age_interval", "gender"], {"waveform": waveform_of(decode(VOICE))})
    np.testing.assert_allclose([*age[0], *interval[0]], [expected["age"], *expected["age_interval"]], atol=0.1)
    metadata = session.get_modelmeta().custom_metadata_map
    by_class = dict(zip(json.loads(metadata["classes"])["gender"], gender[0], strict=True))
    assert by_class == pytest.approx(expected["gender_probabilities"], abs=0.01)
    assert json.loads(metadata["card"])["search"] == "heads" and "MIT License" in metadata["speech_detector_licence"]
    assert (
        result["bytes"] == (stored.folder / "model.onnx").stat().st_size and result["checked_on"] == "1 clip of yours"
    )
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 48_000)).astype(np.float32)
    age, seconds = session.run(["age", "speech_seconds"], {"waveform": noise})
    assert np.isnan(age).all() and seconds == 0


@pytest.mark.slow
def test_it_is_checked_on_held_out_clips_and_not_written_if_it_differs(finished, command, monkeypatch, tmp_path):
    monkeypatch.setenv("PLATFORM_HOME", str(finished.home.root))
    out = tmp_path / "model.onnx"
    result = command.json("export", "demo", "--out", out, "--int8")
    assert "held-out clips" in result["checked_on"] and result["differences"]["age"]["largest"] < 0.5
    written = out.read_bytes()

    preprocessed = exporter.preprocessed
    monkeypatch.setattr(exporter, "preprocessed", lambda clip, config: preprocessed(clip, config)[::2])
    assert "nothing was written" in command("export", "demo", "--out", out, status=1).err
    assert out.read_bytes() == written


def test_only_an_onnx_file_is_written(command):
    assert "ends in .onnx" in command("export", "demo", "--out", "notes.txt", status=1).err
