"""A search whose weights are cached calls no other host. Calls are intercepted before they leave."""

import subprocess
import sys
from pathlib import Path

import pytest

from commands import SMALL_DEMO
from trainers.tiny_weights import published

ENCODER_SPACE = """
features: {kind: encoder, encoder: openai/whisper-tiny, depth: 1, layer_use: all}
model: {backbone: mlp}
training: {epochs: 2}
"""


@pytest.fixture
def calls(platform):
    file = platform.write("calls.txt", "")
    folders = [str(Path(__file__).parents[1] / "intercepting"), platform.environment.get("PYTHONPATH", "")]
    platform.environment |= {"PYTHONPATH": ":".join(filter(None, folders)), "OUTSIDE_CALLS_FILE": str(file)}
    return file


def test_search_calls_no_other_host(platform, calls):
    published("openai/whisper-tiny")
    platform.environment.pop("HF_HUB_OFFLINE", None)
    platform.run("search", *SMALL_DEMO, "--space", platform.write("encoder.yaml", ENCODER_SPACE))
    assert calls.read_text() == ""


def test_the_interceptor_stops_and_notes_a_call(platform, calls):
    # Only the event that a connection raises, so that nothing could leave if the interceptor were broken.
    program = "import sys; sys.audit('socket.connect', None, ('outside.invalid', 80))"
    done = subprocess.run([sys.executable, "-c", program], env=platform.environment, capture_output=True, text=True)
    assert "intercepted a call to outside.invalid" in done.stderr
    assert calls.read_text().startswith("outside.invalid ")
