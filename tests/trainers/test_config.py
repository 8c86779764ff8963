"""What spaces rely on: a config is refused by validation, or it trains."""

import random
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from pydantic import ValidationError

from speaker_trainers.config import TaskConfig, TrialConfig
from speaker_trainers.config.model import IMAGENET_WEIGHTS, Backbone
from speaker_trainers.config.trial import CACHED_FIELDS
from speaker_trainers.inference.model import SpeakerModel
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.models.imagenet import LAYOUTS
from speaker_trainers.models.network import BACKBONES
from trainers.tiny_weights import ENCODER_FAMILIES, random_imagenet, tiny_encoder
from trainers.voices import CLIPS, VALIDATION, take_steps

SECTIONS = {name: field.annotation for name, field in TrialConfig.model_fields.items() if name != "tasks"}
# Literals and booleans take all their values, and any other field that is not here its default.
VALUES = {
    "sample_rate": [16_000, 16_000, 8_000, 22_050],
    "silence_threshold": [0, 0.5],
    "pre_emphasis": [0, 0.97],
    "low_pass_hz": [0, 3_000],
    "kind": ["encoder"] * 4 + ["mfcc", "mel", "spectrogram", "tonnetz", "contrast+mfcc+mel+chroma"],
    "mel_bins": [8, 64],
    "mfcc_count": [1, 8],
    "deltas": [0, 1, 2],
    "encoder": ENCODER_FAMILIES,
    "layer": [0, 2, 9],
    "tuned_layers": [0, 0, 1, 9],
    "seconds": [0.25, 1.0],
    **dict.fromkeys(("speed", "stretch", "time_mask", "frequency_mask"), (0, 0, 0, 0.5)),
    **dict.fromkeys(("pitch_semitones", "noise_snr_db", "mixup"), (0, 0, 12)),
    "backbone": ["mlp", "mlp", "cnn", "cnn2d", "lstm", "cnn_lstm"] * 2 + ["alexnet", "mobilenet_v2"],
    "layers": [0, 1, 8],
    "width": [4, 9],
    "stacked_frames": [1, 16],
    "image_size": [32, 63],
    "input_dropout": [0, 0.3],
    "head_width": [0, 3],
    "batch_size": [2, 32],
    "label_smoothing": [0, 0.1],
    "loss": ["auto"],
}


def values_of(name, field):
    return VALUES.get(name) or get_args(field.annotation) or ([True, False] if field.annotation is bool else [])


def draw_section(section, generator):
    values = {}
    for name, field in section.model_fields.items():
        if values_of(name, field) and name not in section.model_construct(**values).unused_fields():
            values[name] = generator.choice(values_of(name, field))
    return values


def valid_config(seed):
    generator = random.Random(seed)
    while True:
        config = {name: draw_section(section, generator) for name, section in SECTIONS.items()}
        tasks = generator.sample(["age", "height", "gender", "accent", "speaker"], generator.randint(1, 3))
        config["tasks"] = {task: draw_section(TaskConfig, generator) for task in tasks}
        try:
            return TrialConfig.model_validate(config)
        except ValidationError:
            continue


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    for family in ENCODER_FAMILIES:
        tiny_encoder(folder / family, family)
    return folder


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 200))])
def test_random_config_trains_and_its_stored_model_repeats_validation(seed, encoders, tmp_path):
    config = valid_config(seed).model_dump()
    if family := config["features"].get("encoder"):
        config["features"]["encoder"] = str(encoders / family)
    if "weights" in config["model"]:
        config["model"]["weights"] = random_imagenet(config["model"]["backbone"])
    description, result = take_steps(config)
    description.save(tmp_path, result["weights"])
    outputs = SpeakerModel.of(TrainedModel.load(tmp_path))([CLIPS[row] for row in VALIDATION])
    for task in config["tasks"]:
        np.testing.assert_allclose(outputs[task], result["outputs"][task], atol=1e-3)


def test_only_cached_fields_change_extractions():
    for seed in range(100):
        config = valid_config(seed)
        for section, fields in valid_config(-seed).model_dump(exclude={"tasks"}).items():
            free = {
                name: each for name, each in fields.items() if not {section, f"{section}.{name}"} & {*CACHED_FIELDS}
            }
            changed = config.model_copy(update={section: getattr(config, section).model_copy(update=free)})
            assert changed.all_extractions() == config.all_extractions()


@pytest.mark.parametrize("section", SECTIONS.values())
def test_whether_a_field_is_unused_depends_on_earlier_fields_even_if_invalid(section):
    generator, names = random.Random(0), list(section.model_fields)
    for _ in range(100):
        values = {
            name: generator.choice([*values_of(name, field), "nonsense", None, 0])
            for name, field in section.model_fields.items()
        }
        unused = section.model_construct(**values).unused_fields()
        for place, name in enumerate(names):
            earlier = section.model_construct(**{each: values[each] for each in names[:place]})
            assert (name in unused) == (name in earlier.unused_fields())


@pytest.mark.parametrize(
    ("config", "blamed"),
    [
        ({"audio": {"sample_rate": 8000, "low_pass_hz": 4000}}, "low_pass_hz"),
        ({"audio": {"sample_rate": 22_050}, "features": {"kind": "encoder"}}, "audio.sample_rate"),
        ({"features": {"kind": "encoder", "layer": 2, "tuned_layers": 3}}, "tuned_layers"),
        ({"features": {"kind": "encoder", "normalize": "speaker"}}, "features.normalize"),
        ({"features": {"normalize": "speaker"}, "tasks": {"speaker": {}}}, "features.normalize"),
        ({"features": {"normalize": "clip"}}, "features.normalize"),
        ({"features": {"averaged": True}, "model": {"backbone": "vgg16"}}, "features.averaged"),
        ({"augmentation": {"time_mask": 0.1}}, "augmentation.time_mask"),
        ({"length": {"pad": "left"}}, "pad"),
        ({"model": {"backbone": "cnn", "layers": 0}}, "layers"),
    ],
)
def test_senseless_combination_is_refused_and_blames_a_field(config, blamed):
    with pytest.raises(ValidationError) as refusal:
        TrialConfig.model_validate({"tasks": {"age": {}}} | config)
    assert refusal.value.errors()[0]["ctx"]["error"].field == blamed


@pytest.mark.parametrize("kind", ["", "mel+", "mel+mel", "mfcc+encoder", "formants"])
def test_unknown_kind_is_refused(kind):
    with pytest.raises(ValidationError, match="joined by"):
        TrialConfig.model_validate({"features": {"kind": kind}, "tasks": {"age": {}}})


def test_every_backbone_is_registered():
    assert set(get_args(Backbone)) == set(BACKBONES)
    assert set(IMAGENET_WEIGHTS) == set(LAYOUTS)


def test_every_field_is_documented():
    documented = re.findall(r"^\| `(\w+)` \|", (Path(__file__).parents[2] / "docs/methods.md").read_text(), re.M)
    assert {name for section in (*SECTIONS.values(), TaskConfig) for name in section.model_fields} <= set(documented)


def test_config_imports_nothing_heavy():
    program = "import sys, speaker_trainers.config; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
