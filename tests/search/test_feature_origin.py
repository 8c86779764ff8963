"""Weights stay with the features that they were trained on, and a branch without its weights gets another chance."""

import shutil
from pathlib import Path

import pytest

from commands import SMALL_DEMO
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal
from speaker_platform.search.features import origin_for, pin_origin
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.features import extraction
from trainers.tiny_weights import tiny_encoder

OPTIONAL_ENCODER = """
search: {optional_branches: [late], finalists: 0}
training: {epochs: 2, learning_rate: {log_uniform: [1e-3, 1e-2]}}
one_of:
  spectral: {}
  late: {features: {kind: encoder, encoder: ./encoder}}
"""


@pytest.fixture
def journal(finished, tmp_path):
    return Journal(SearchFolder(Path(shutil.copytree(finished.search_folder("first").path, tmp_path / "first"))), None)


def test_precision_is_kept_on_other_hardware(journal, tmp_path):
    tiny_encoder(tmp_path / "encoder", "whisper")
    needed = [Extraction(audio=AudioConfig(), kind="encoder_statistics", encoder=str(tmp_path / "encoder"))]
    pin_origin(journal, origin_for(journal.record, needed, lambda: "bfloat16"))
    assert origin_for(journal.record, needed, lambda: "float32").precision == "bfloat16"


def test_weights_are_dropped_only_when_a_release_extracts_other_numbers(journal, monkeypatch):
    pin_origin(journal, origin_for(journal.record, [], lambda: "float32"))
    assert list(journal.folder.fits.iterdir())
    monkeypatch.setattr(extraction, "EXTRACTION_VERSION", 99)
    pin_origin(journal, origin_for(journal.record, [], lambda: "float32"))
    assert not list(journal.folder.fits.iterdir())
    assert journal.record.feature_origin.extraction_version == 99


@pytest.mark.slow
def test_branch_that_lacked_its_weights_joins_when_the_search_is_extended(platform):
    command = ["search", *SMALL_DEMO, "--space", platform.write("space.yaml", OPTIONAL_ENCODER), "--name", "s"]
    assert "The late branch is left out" in platform.run(*command, "--trials", 2).stderr
    tiny_encoder(platform.folder / "encoder", "whisper")
    platform.run(*command, "--trials", 5)
    record = platform.record("s")
    assert record.prepared.dropped_branches == {} and list(record.feature_origin.encoders) == ["./encoder"]
    assert any(trial.branches == ["late"] and trial.state == "complete" for trial in record.trials.values())
