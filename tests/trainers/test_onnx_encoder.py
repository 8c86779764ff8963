import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torchaudio.compliance import kaldi

from speaker_trainers.config import TrialConfig
from speaker_trainers.features.extraction import extract
from speaker_trainers.parts import UserPartError
from trainers.tiny_weights import tiny_onnx
from trainers.voices import voice

CLIP = voice(1.0)


def config_of(path, sections=None, **features):
    features = {"kind": "encoder", "encoder": str(path), **features}
    return TrialConfig.model_validate({"features": features, "tasks": {"age": {}}, **(sections or {})})


@pytest.mark.parametrize(
    ("name", "setting", "window", "scale"),
    [("feats", "auto", "hamming", 2**15), ("feature", "auto", "povey", 1), ("input", "wespeaker", "hamming", 2**15)],
)
def test_filter_banks_are_those_of_the_toolkit_that_published_it(tmp_path, name, setting, window, scale):
    weights = tiny_onnx(tmp_path / "net.onnx", name=name, outputs=("logits", "embs"))
    banks = kaldi.fbank(torch.from_numpy(CLIP.samples)[None] * scale, num_mel_bins=80, window_type=window).numpy()
    expected = ((banks - banks.mean(axis=0)) @ weights).clip(min=0).mean(axis=0)

    (found,) = extract(CLIP, config_of(tmp_path / "net.onnx", filter_banks=setting).extractions())

    np.testing.assert_allclose(found[0], expected, rtol=1e-3)


def test_a_waveform_is_given_as_it_is(tmp_path):
    weights = tiny_onnx(tmp_path / "net.onnx", ("batch", "samples"))
    (found,) = extract(CLIP, config_of(tmp_path / "net.onnx").extractions())
    np.testing.assert_allclose(found[0], (CLIP.samples[:, None] @ weights).clip(min=0).mean(axis=0), rtol=1e-3)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ({"shape": (1, 200, 80)}, "time as a dynamic axis"),
        ({"pooled": False}, "not one embedding for a clip"),
        ({"outputs": ("a", "b")}, r"which of its outputs \(a, b\)"),
        (None, "cannot load it"),
    ],
)
def test_a_file_that_is_no_encoder_is_refused_by_name(tmp_path, made, cause):
    if made:
        tiny_onnx(tmp_path / "net.onnx", **made)
    else:
        (tmp_path / "net.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UserPartError, match=rf"net\.onnx is not a usable encoder: .*{cause}"):
        extract(CLIP, config_of(tmp_path / "net.onnx").extractions())


@pytest.mark.parametrize(
    ("sections", "features", "cause"),
    [
        ({}, {"layer": 2}, "unless that is an ONNX file"),
        ({}, {"normalize": "clip"}, "an embedding has none"),
        ({"model": {"backbone": "resnet18"}}, {}, "an embedding is one row"),
        ({"audio": {"sample_rate": 8000}}, {}, "an encoder needs 16000"),
    ],
)
def test_settings_that_need_frames_or_layers_are_refused(sections, features, cause):
    with pytest.raises(ValidationError, match=cause):
        config_of("net.onnx", sections, **features)
