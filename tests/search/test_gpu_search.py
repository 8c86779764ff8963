"""Searches through the real Ray on the simulated GPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import simulated_gpu
from commands import SMALL_DEMO, Platform
from search.faults import assert_nothing_lost_or_repeated
from trainers.tiny_weights import tiny_encoder

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the simulated GPU, and so no real one")

FATAL_WIDTH, UNCAPTURABLE_WIDTH = 23, 29
CROWD = f"""
search: {{sampler: grid, finalists: 0, pruning: false}}
features: {{kind: encoder, encoder: ./encoder, layer_use: all}}
training: {{epochs: 12, batch_size: 128}}
model: {{backbone: mlp, layers: 1, width: {{choice: [8, 9, 10, {UNCAPTURABLE_WIDTH}, 12, 13, 14, {FATAL_WIDTH}]}}}}
"""
SMALL = """
search: {{sampler: grid, finalists: 0}}
training: {{epochs: 2}}
model: {{backbone: mlp, layers: 1, width: {{choice: {widths}}}}}
"""


def with_gpu(platform, **traits):
    platform.environment |= simulated_gpu.environment(platform.environment, **traits)
    return platform


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Eight trials on one GPU. One cannot be captured, and one breaks the device."""
    folder = tmp_path_factory.mktemp("crowded")
    platform = with_gpu(Platform(folder), fatal_size=FATAL_WIDTH, uncapturable_size=UNCAPTURABLE_WIDTH)
    tiny_encoder(folder / "encoder", "whisper")
    platform.write("crowd.yaml", CROWD)
    platform.said = platform.run("search", *SMALL_DEMO, "--space", "crowd.yaml", "--name", "s").stderr
    return platform


def test_level_is_said_and_recorded_and_the_gpu_runs_the_encoder(crowded):
    assert "Simulated GPU trains 8 trials at a time, each in a CUDA graph (level: graphed lanes)." in crowded.said
    assert crowded.record("s").devices[simulated_gpu.NAME].level == "graphed lanes"
    assert "with the encoders on GPUs" in crowded.search_folder("s").journal.read_text()
    assert crowded.record("s").feature_origin.precision == "bfloat16"


def test_trial_that_breaks_the_device_fails_alone(crowded):
    record = crowded.record("s")
    failed = [trial for trial in record.trials.values() if trial.state != "complete"]
    assert [trial.start.config["model"]["width"] for trial in failed] == [FATAL_WIDTH]
    assert "illegal memory access" in failed[0].end.reason
    assert sum("A worker was lost" in note for note in record.notes) > 1
    assert_nothing_lost_or_repeated(crowded, "s", 8)


def test_failed_capture_is_reported_with_its_true_cause(crowded):
    assert any("ran without a CUDA graph" in note and "a planted fault" in note for note in crowded.record("s").notes)


def test_cpu_repeats_the_test_predictions(crowded):
    folder, record = crowded.search_folder("s"), crowded.record("s")
    scored = pd.read_parquet(folder.predictions(record.winner().model, "test"))
    paths = pd.read_parquet(folder.clips).set_index("utterance")["path"][scored["utterance"]]
    rows = Platform(crowded.folder).json("predict", "demo", *paths)
    np.testing.assert_allclose([row["age"] for row in rows], scored["age_predicted"], atol=0.25)


def test_doctor_reports_the_level(crowded):
    found = crowded.json("doctor")
    assert (found["device"], found["problems"]) == ("cuda", [])
    assert [(gpu["name"], gpu["level"]) for gpu in found["gpus"]] == [(simulated_gpu.NAME, "graphed lanes")]


def test_overwritten_encoder_is_refused(crowded):
    tiny_encoder(crowded.folder / "encoder", "whisper", seed=1)
    try:
        for command in (["register", "s/0"], ["search", "demo", "--name", "s", "--trials", 9]):
            assert "the encoder ./encoder has changed since s began" in crowded.run(*command, status=1).stderr
    finally:
        tiny_encoder(crowded.folder / "encoder", "whisper")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("traits", "variables", "level", "reason"),
    [
        ({"graphs_that_clash": 2}, {}, "one graphed lane", "training 8 trials at once failed"),
        ({"cannot_capture": True}, {}, "eager", "training in a CUDA graph failed"),
        ({"failing_operation": "convolution"}, {}, "cpu", "a cuDNN convolution failed"),
        ({}, {"PLATFORM_CUDA_GRAPHS": "0"}, "eager", "PLATFORM_CUDA_GRAPHS is 0"),
        ({"old_graphs": True, "uncapturable_size": UNCAPTURABLE_WIDTH}, {}, "eager", "a planted fault"),
    ],
)
def test_search_finishes_at_each_lower_level(platform, traits, variables, level, reason):
    with_gpu(platform, **traits).environment.update(variables)
    platform.write("small.yaml", SMALL.format(widths=[8, UNCAPTURABLE_WIDTH, 9]))
    platform.run("search", *SMALL_DEMO, "--space", "small.yaml", "--name", "s")
    verdict = platform.record("s").devices[simulated_gpu.NAME]
    assert verdict.level == level and reason in verdict.reason
    assert platform.record("s").counts() == {"complete": 3, "pruned": 0, "failed": 0}
