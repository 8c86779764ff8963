"""Users keep models for years. If this fails, read the old format too; never write the stored files again."""

import json
from pathlib import Path

import pytest

from speaker_trainers.audio.decoding import decode
from speaker_trainers.inference.profiler import Profiler

STORED = Path(__file__).with_name("stored")


def test_a_model_of_format_1_predicts_what_it_did():
    profiler = Profiler(STORED / "format-1")
    (profile,) = profiler.read(profiler.outputs([decode(STORED / "synthetic-voice.flac")]))
    expected = json.loads((STORED / "format-1.json").read_text())
    assert profile == {name: pytest.approx(value, abs=0.01) for name, value in expected.items()}
