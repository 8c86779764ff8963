"""A search whose weights are cached calls no other host. Calls are intercepted before they leave."""

import subprocess
import sys
from pathlib import Path

import pytest

from commands import SMALL_DEMO, Platform
from trainers.tiny_weights import published

ENCODER_SPACE = """
features: {kind: encoder, encoder: openai/whisper-tiny, depth: 1, layer_use: all}
model: {backbone: mlp}
training: {epochs: 2}
"""


def intercept(platform):
    """Returns the file that lists the calls."""
    file = platform.write("calls.txt", "")
    folders = [str(Path(__file__).parents[1] / "intercepting"), platform.environment.get("PYTHONPATH", "")]
    platform.environment |= {"PYTHONPATH": ":".join(filter(None, folders)), "OUTSIDE_CALLS_FILE": str(file)}
    return file


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """Ray is told of a GPU that cannot be used, so that the self-check runs too."""
    published("openai/whisper-tiny")
    platform = Platform(tmp_path_factory.mktemp("searched"), RAY_OVERRIDE_RESOURCES='{"GPU": 1}')
    platform.environment["CUDA_VISIBLE_DEVICES"] = "99"
    platform.environment.pop("HF_HUB_OFFLINE", None)
    platform.calls = intercept(platform)
    space = platform.write("encoder.yaml", ENCODER_SPACE)
    platform.said = platform.run("search", *SMALL_DEMO, "--space", space, "--name", "s").stderr
    return platform


def test_search_calls_no_other_host(searched):
    assert searched.calls.read_text() == ""


def test_gpu_that_is_not_there_leaves_the_work_to_the_cpus_and_says_why(searched):
    assert "is not used, so the CPUs do the work (level: cpu): starting CUDA failed" in searched.said
    assert searched.record("s").counts()["complete"] == 1


def test_the_interceptor_stops_and_notes_a_call(platform):
    calls = intercept(platform)
    # Only the event that a connection raises, so that nothing could leave if the interceptor were broken.
    program = "import sys; sys.audit('socket.connect', None, ('outside.invalid', 80))"
    done = subprocess.run([sys.executable, "-c", program], env=platform.environment, capture_output=True, text=True)
    assert "intercepted a call to outside.invalid" in done.stderr
    assert calls.read_text().startswith("outside.invalid ")
