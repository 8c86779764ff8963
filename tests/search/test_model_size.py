import pytest

from commands import SMALL_DEMO
from speaker_platform.cli.values import size
from trainers.tiny_weights import tiny_encoder

SPACE = """
search: {finalists: 4, optional_branches: [encoder]}
length: {seconds: 1, crop: right}
training: {epochs: 8, learning_rate: {log_uniform: [3e-3, 3e-2]}}
one_of:
  small: {model: {layers: 1, width: {choice: [16, 24]}}}
  large: {model: {layers: 2, width: 512}}
  encoder: {features: {kind: encoder, encoder: ENCODER}}
"""


def test_registered_models_stay_within_the_cap(platform):
    tiny_encoder(folder := platform.folder / "whisper", "whisper")
    platform.write("sizes.yaml", SPACE.replace("ENCODER", str(folder)))
    command = ["search", *SMALL_DEMO, "--space", "sizes.yaml", "--name", "capped", "--time", "10m"]
    result = platform.json(*command, "--trials", 16, "--max-model-size", "20kB", "--memory", "1MB")
    assert any("encoder branch is left out" in note and "--max-model-size" in note for note in result["notes"])
    large = [trial for trial in platform.record("capped").trials.values() if trial.branches == ["large"]]
    assert {(trial.state, trial.end.reason, len(trial.curve)) for trial in large} == {
        ("pruned", "larger than --max-model-size", 0)
    }
    models = list(platform.home.mlflow.glob("artifacts/**/ensemble"))
    assert models
    for model in models:
        assert 0 < sum(path.stat().st_size for path in model.rglob("*.safetensors")) <= 20_000
    assert "max model bytes: was 20000" in platform.run(*command, "--max-model-size", "1GB", status=1).stderr


@pytest.mark.slow
def test_a_cap_that_nothing_meets_is_a_quick_refusal(platform):
    message = platform.run("search", *SMALL_DEMO, "--time", "10m", "--max-model-size", "1kB", status=1).stderr
    assert "x larger than --max-model-size" in message


@pytest.mark.parametrize(("text", "count"), [("50MB", 50e6), ("1.5 g", 1.5e9), ("2GiB", 2 << 30), (" 8kb ", 8000)])
def test_sizes_as_people_write_them(text, count):
    assert size(text) == count


@pytest.mark.parametrize("text", ["50", "0MB", "-1MB", "MB", "1,5GB"])
def test_an_unclear_size_is_refused(platform, text):
    assert "such as 50MB" in platform.run("search", "demo", f"--max-model-size={text}", status=2).stderr
