"""What every encoder promises: each family in `FAMILIES`, and each layout of an ONNX file."""

import shutil

import numpy as np
import pytest

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import extract, extract_all, identity, origin_of, stored_bytes
from speaker_trainers.inference.description import save_ensemble
from speaker_trainers.inference.ensemble import Ensemble
from speaker_trainers.inference.profiler import Profiler
from trainers.tiny_weights import ENCODER_FAMILIES, tiny_encoder, tiny_onnx
from trainers.voices import CLIPS, VALIDATION, take_steps, voice

ONNX_INPUTS = {
    "onnx_filter_banks": ("batch", "frames", 80),
    "onnx_bins_first": ("batch", 40, "frames"),
    "onnx_waveform": ("batch", "samples"),
    "onnx_one_channel": (1, 1, "samples"),
}


@pytest.fixture(params=[*ENCODER_FAMILIES, *ONNX_INPUTS])
def make_encoder(request):
    """Writes one into a new folder, and returns a config with a linear head on it."""

    def make(folder, seed=0):
        folder.mkdir()
        if request.param in ONNX_INPUTS:
            name = folder / "encoder.onnx"
            tiny_onnx(name, ONNX_INPUTS[request.param], seed=seed)
        else:
            name = folder
            tiny_encoder(name, request.param, seed=seed)
        features = {"kind": "encoder", "encoder": str(name)}
        return TrialConfig.model_validate({"features": features, "model": {"layers": 0}, "tasks": {"age": {}}})

    return make


def test_any_length_gives_one_finite_row_whatever_else_is_in_the_batch(make_encoder, tmp_path):
    extractions = make_encoder(tmp_path / "encoder").extractions()
    clips = [voice(0.02), voice(1.0, pitch=220), voice(16.0)]

    together = [each for (each,) in extract_all(clips, extractions, EncoderSettings())]

    assert {(each.shape, each.dtype) for each in together} == {((1, together[0].size), np.dtype(np.float16))}
    assert np.isfinite(together).all()
    assert not np.allclose(together[1], together[2])
    np.testing.assert_array_equal(extract(clips[1], extractions)[0], together[1])


def test_its_identity_is_its_weights_and_not_its_place(make_encoder, tmp_path):
    def identity_of(folder, seed):
        (extraction,) = make_encoder(tmp_path / folder, seed).extractions()
        return identity(extraction, origin_of([extraction], "float32"))

    assert identity_of("one", 0) == identity_of("copy", 0) != identity_of("other", 1)


def test_a_registered_model_carries_it_in_the_size_that_was_counted(make_encoder, tmp_path):
    config = make_encoder(tmp_path / "original")
    description, result = take_steps(config, epochs=2)
    counted = stored_bytes(config.extractions()[0])
    ensemble = Ensemble(targets=description.targets, shares=[{"age": 1}], calibration={}, synthetic=True)
    save_ensemble(ensemble, tmp_path / "model", [(description, result["weights"])])
    shutil.rmtree(tmp_path / "original")

    outputs = Profiler(tmp_path / "model").outputs([CLIPS[row] for row in VALIDATION])

    np.testing.assert_allclose(outputs["age"], result["outputs"]["age"], atol=1e-3)
    (carried,) = [*tmp_path.glob("model/**/*.onnx"), *tmp_path.glob("model/**/model.safetensors")]
    assert 0.9 * counted < carried.stat().st_size <= counted


@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_a_layered_encoder_has_the_frame_rate_that_windows_are_cut_by(family, tmp_path):
    tiny_encoder(tmp_path, family)
    features = {"kind": "encoder", "encoder": str(tmp_path)}
    config = TrialConfig.model_validate({"features": features, "model": {"backbone": "cnn"}, "tasks": {"age": {}}})
    (frames,) = extract(voice(config.length.seconds), config.extractions())
    assert len(frames) == pytest.approx(config.window_frames, abs=1)
