"""A home in each released format, written by make.py with that release. Its speech is synthetic."""

import json
import shutil
from pathlib import Path

import pytest

_HERE = Path(__file__).parent
VOICE = _HERE / "synthetic-voice.flac"


def unpack(version, folder):
    """Puts `home` and `encoder` in the folder, which is not where they were written."""
    shutil.unpack_archive(_HERE / f"format-{version}" / "files.tar.xz", folder, filter="data")


def expected(version):
    """What that release printed: its `searches`, its `models`, and each model's `predictions` for VOICE."""
    return json.loads((_HERE / f"format-{version}" / "expected.json").read_text())


def assert_predicts_as_stored(row, version, uri):
    stored = expected(version)["predictions"][uri]
    assert {name: row[name] for name in stored} == {
        name: pytest.approx(value, abs=0.01) for name, value in stored.items()
    }


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
