"""Whose code a model holds. tests/search/test_user_parts.py does the same with a whole model and the commands."""

import json

import pytest

from speaker_trainers.parts import UntrustedCode, UserPartError, open_model_files, user_function
from speaker_trainers.parts.consent import note_as_own
from speaker_trainers.parts.files import files_of


@pytest.fixture
def save_model(tmp_path, monkeypatch):
    """Stores a file as a model does, and returns the model's folder and its files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLATFORM_HOME", str(tmp_path / "home"))
    for name in ("PLATFORM_TRUST_CODE", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)

    def save_model(name, text="def build():\n    return 1\n", file="net.py"):
        (tmp_path / file).write_text(text)
        return tmp_path / name, files_of([file]).save(tmp_path / name / "parts")

    return save_model


def test_foreign_code_needs_the_option_or_the_variable(save_model, monkeypatch):
    model, files = save_model("model")
    monkeypatch.setenv("PLATFORM_TRUST_CODE", "0")
    with pytest.raises(UntrustedCode, match=r"net\.py.*--trust-code"):
        open_model_files(model)
    assert open_model_files(model, trust_code=True) == files
    monkeypatch.setenv("PLATFORM_TRUST_CODE", "1")
    assert open_model_files(model) == files


def test_only_the_very_code_that_a_home_has_run_is_its_own(save_model, tmp_path):
    model, files = save_model("model")
    note_as_own(files, tmp_path / "home")
    assert open_model_files(model) == files
    with pytest.raises(UntrustedCode):
        open_model_files(save_model("edited", "def build():\n    return 2\n")[0])
    (files.roots["net.py"] / "net.py").write_text("def build():\n    return 3\n")
    with pytest.raises(UserPartError, match=r"net\.py is missing or has been changed"):
        open_model_files(model)


def test_an_onnx_file_needs_no_consent_and_is_never_run_as_python(save_model):
    model, _ = save_model("model", file="net.onnx")
    listing = model / "parts/parts.json"
    listed = json.loads(listing.read_text())
    listing.write_text(json.dumps(listed | {"parts": {"net.py": listed["parts"]["net.onnx"]}}))
    with open_model_files(model).in_use(), pytest.raises(UserPartError, match="not a Python file"):
        user_function("net.py:build")


def test_a_model_without_its_files_does_not_run_those_of_the_working_directory(save_model, tmp_path):
    save_model("model")
    with open_model_files(tmp_path / "other").in_use(), pytest.raises(UserPartError, match="not among the files"):
        user_function("net.py:build")
