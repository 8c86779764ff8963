"""An exported graph against the model that it was made from, in plain ONNX Runtime."""

import numpy as np
import pytest

from speaker_trainers.adaptation.adapting import Adaptation
from speaker_trainers.adaptation.examples import ExampleMaker
from speaker_trainers.errors import NotExportable
from speaker_trainers.export.model import export_model
from speaker_trainers.inference.description import save_ensemble
from speaker_trainers.inference.ensemble import UNFAMILIARITY, Ensemble
from speaker_trainers.inference.exported import ExportedModel
from speaker_trainers.inference.profiler import Profiler
from speaker_trainers.models.imagenet import LAYOUTS
from trainers.tiny_weights import ENCODER_FAMILIES, published, random_imagenet, tiny_encoder
from trainers.voices import take_steps, voice

TASKS = {"age": {"scale": "log"}, "gender": {}}
WINDOWS = {"seconds": 0.5, "evaluate": "windows"}
BY_LENGTH = {"by_length": {"usual_seconds": 3.0, "growth": 2.0}}
CALIBRATION = {
    "age": {"at": [25, 30, 40], "below": [3, 5, 9], "above": [8, 6, 4], **BY_LENGTH},
    "gender": {"temperature": 1.7, **BY_LENGTH},
}
# Shorter than a frame, shorter than a window, several windows, and more than an encoder takes at once.
CLIPS = [voice(0.02), voice(0.3, pitch=190), voice(2.37, pitch=120, seed=1), voice(16.01, pitch=150, seed=2)]


def profiler_of(folder, *configs, needs_speech=False):
    members = [take_steps({"tasks": TASKS, "length": WINDOWS} | config) for config in configs]
    shares = [dict.fromkeys(TASKS, 1 / len(members))] * len(members)
    targets = members[0][0].targets
    ensemble = Ensemble(
        targets=targets, shares=shares, calibration=CALIBRATION, synthetic=False, needs_speech=needs_speech
    )
    save_ensemble(ensemble, folder / "model", [(description, result["weights"]) for description, result in members])
    return Profiler(folder / "model", trust_code=True)


def exported(profiler, **options):
    return ExportedModel(export_model(profiler, "{}", **options).SerializeToString())


def assert_same_answers(profiler, model, clips=CLIPS, years=0.01):
    for clip in clips:
        seconds = profiler.ensemble.speech_in(clip).seconds
        (expected,) = profiler.ensemble.read(profiler.outputs([clip]), [seconds])
        found = model.answers(clip)
        np.testing.assert_allclose(found["speech_seconds"], [[seconds]], rtol=1e-5)
        np.testing.assert_allclose(found["age"], [[expected["age"]]], atol=years)
        np.testing.assert_allclose(found["age_interval"], [expected["age_interval"]], atol=3 * years)
        np.testing.assert_allclose(found["gender"], [list(expected["gender_probabilities"].values())], atol=years / 10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["log_mel", "encoder"])
def test_an_adapted_model_gives_its_own_answers(tmp_path, kind):
    ridge = {"length": {"seconds": 1}, "model": {"backbone": "mlp"}}
    config = ridge | {"features": encoder(tmp_path, "whisper")} if kind == "encoder" else {"model": {"backbone": "cnn"}}
    maker, ages = ExampleMaker(profiler_of(tmp_path, config)), np.linspace(20, 90, 12)
    clips = [voice(1.0, pitch=300 - 2 * age, seed=round(age)) for age in ages]
    truth = {"age": ages, "gender": (ages > 50).astype(float)}
    adaptation = Adaptation(maker, maker.examples(clips), truth, np.arange(len(clips)), trusts=[0.5])
    adaptation.save(tmp_path / "adapted", synthetic_speakers=True)
    adapted = Profiler(tmp_path / "adapted")
    model = exported(adapted)

    assert len(adapted.model.members) > 1
    assert_same_answers(adapted, model, [*clips[::4], CLIPS[2]], years=0.1)
    expected, found = (each.outputs(clips[:3])[UNFAMILIARITY] for each in (adapted, model))
    np.testing.assert_allclose(found, expected, rtol=0.02)


def encoder(folder, family, **features):
    tiny_encoder(folder / family, family)
    return {"kind": "encoder", "encoder": str(folder / family), **features}


@pytest.mark.slow
def test_an_ensemble_gives_its_own_answers_with_its_encoder_once(tmp_path):
    profiler = profiler_of(
        tmp_path,
        {"features": encoder(tmp_path, "whisper", layer_use="all", depth=2), "audio": {"normalize_level": True}},
        {"features": encoder(tmp_path, "whisper", layer=3), "model": {"backbone": "cnn"}},
        {"features": {"kind": "mfcc+pitch", "deltas": 2}, "model": {"backbone": "lstm", "stacked_frames": 4}},
    )
    graph = export_model(profiler, "{}")
    model = ExportedModel(graph.SerializeToString())

    assert [(each.name, each.shape) for each in model.session.get_inputs()] == [("waveform", [1, "samples"])]
    assert_same_answers(profiler, model)
    loops = [node.attribute[0].g for node in graph.graph.node if node.op_type == "Loop"]
    assert [sum(node.op_type == "Softmax" for node in loop.node) for loop in loops].count(3) == 1
    assert graph.graph.initializer
    assert max(node.ByteSize() for loop in loops for node in loop.node if node.op_type == "Constant") < 5000
    assert str(tmp_path.parent).encode() not in graph.SerializeToString()
    assert b"site-packages" not in graph.SerializeToString()


SPECTRAL = {
    "mlp": {"model": {"pooling": "attention"}, "tasks": {"age": {"loss": "distribution"}, "gender": {}}},
    "cnn": {"model": {"backbone": "cnn", "convolution": "pooled"}, "features": {"normalize": "speaker"}},
    "cnn2d": {
        "model": {"backbone": "cnn2d", "head_width": 8},
        "features": {"kind": "spectrogram", "normalize": "clip"},
    },
    "cnn_lstm": {"model": {"backbone": "cnn_lstm"}, "length": {"seconds": 0.5, "mask_padding": False, "pad": "left"}},
    "ridge": {"model": {"layers": 0}, "training": {"optimizer": "ridge"}, "length": {"seconds": 1, "crop": "left"}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SPECTRAL, *LAYOUTS])
def test_every_backbone_exports(tmp_path, name):
    config = SPECTRAL.get(name) or {"model": {"backbone": name, "weights": random_imagenet(name), "image_size": 64}}
    profiler = profiler_of(tmp_path, config)
    assert_same_answers(profiler, exported(profiler), CLIPS[:3])


@pytest.mark.slow
@pytest.mark.parametrize("family", ENCODER_FAMILIES)
def test_every_family_of_encoders_exports_frozen_and_tuned(tmp_path, family):
    frozen, tuned = (encoder(tmp_path, family, **each) for each in ({"layer_use": "mix"}, {"tuned_layers": 1}))
    profiler = profiler_of(tmp_path, {"features": frozen}, {"features": tuned})
    assert_same_answers(profiler, exported(profiler))


@pytest.mark.slow
def test_eight_bits_are_smaller_and_nearly_the_same(tmp_path):
    features = {"kind": "encoder", "encoder": published("openai/whisper-tiny"), "layer_use": "all"}
    profiler = profiler_of(tmp_path, {"features": features})
    small = export_model(profiler, "{}", int8=True).SerializeToString()
    assert len(small) < 0.45 * sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))
    assert_same_answers(profiler, ExportedModel(small), CLIPS[1:3], years=0.5)


@pytest.mark.slow
def test_a_wide_first_layer_takes_one_byte_a_weight(tmp_path):
    widths = {}
    for width in (8, 1024):
        config = {"features": {"kind": "spectrogram"}, "model": {"layers": 1, "width": width}}
        profiler = profiler_of(tmp_path / str(width), config)
        small = export_model(profiler, "{}", int8=True).SerializeToString()
        assert_same_answers(profiler, ExportedModel(small), CLIPS[1:3], years=0.5)
        widths[width] = len(small), profiler.model.members[0].network.backbone.layers[0][0].weight.numel()
    assert widths[1024][0] - widths[8][0] < 1.3 * widths[1024][1]


def test_a_feature_of_the_users_is_refused_by_name(tmp_path):
    (tmp_path / "mine.py").write_text("def peak(samples, rate):\n    return [[samples.max()]]\n")
    profiler = profiler_of(tmp_path, {"features": {"kind": f"mel+{tmp_path}/mine.py:peak"}})
    with pytest.raises(NotExportable, match=r"mine\.py:peak is Python code"):
        export_model(profiler, "{}")
