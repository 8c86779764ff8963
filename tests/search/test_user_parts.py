"""The example's own network and feature, from a search on synthetic voices to a model on someone else's machine."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

import simulated_gpu
from commands import SMALL_DEMO, Platform

EXAMPLES = Path(__file__).parents[2] / "examples"
UV = EXAMPLES.parent / ".tools/bin/uv"
SEARCH = ("search", *SMALL_DEMO, "--name", "mine", "--model-name", "mine", "--cpus", 1)
LOAD_WITH_MLFLOW = """
import pathlib, sys, mlflow.pyfunc
print(mlflow.pyfunc.load_model(sys.argv[1]).predict([pathlib.Path(sys.argv[2]).read_bytes()])["age"][0])
"""


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """A home whose search began with the example's files, which were then edited and deleted."""
    author = Platform(tmp_path_factory.mktemp("author"))
    parts = shutil.copytree(EXAMPLES, author.folder / "my parts")
    with (parts / "my_net.py").open("a") as net:
        net.write("import yaml\n")
    # Without cross-validation, which would take most of the time.
    (parts / "space.yaml").write_text((parts / "space.yaml").read_text().replace("finalists: 2", "finalists: 0"))
    author.run(*SEARCH, "--space", "my parts/space.yaml", "--trials", 2)
    (parts / "my_feature.py").write_text("def voice_quality(samples, rate):\n    return samples[:, None]\n")
    author.refusal = author.run(*SEARCH, "--space", "my parts/space.yaml", "--trials", 3, status=1).stderr
    shutil.rmtree(parts)
    author.clip, author.gender = pd.read_parquet(author.search_folder("mine").clips)[["path", "gender"]].iloc[0]
    (author.profile,) = author.json("predict", "models:/mine/1", author.clip)
    author.package = Path(author.mlflow().get_model_version("mine", "1").source.removeprefix("file://"))
    return author


@pytest.mark.slow
def test_a_resume_runs_the_stored_copies(author):
    shutil.rmtree(author.home.cache)
    result = author.json(*SEARCH, "--trials", 3)
    assert result["trials"]["failed"] == 0 and len(author.record("mine").trials) == 3
    assert [each["search"] for each in author.json("status")] == ["mine"]


@pytest.mark.slow
def test_a_trial_is_trained_again_without_the_originals(author):
    author.run("train", "mine/0", "--name", "again", "--model-name", "again", "--cpus", 1)
    assert author.record("again").trials[0].curve == author.record("mine").trials[0].curve


def test_the_model_predicts_after_the_files_are_deleted_and_an_edit_is_refused(author):
    assert "my_feature.py changed after mine began" in author.refusal
    assert {trial.state for trial in author.record("mine").trials.values()} <= {"complete", "pruned"}
    assert author.profile["gender"] == author.gender


def test_options_are_logged_by_name(author):
    options = author.record("mine").trials[0].start.config["model"]["options"]
    assert (str(options["hidden"]),) in author.sql("select value from params where key = 'hidden'")


def test_the_model_names_its_code_and_what_that_imports(author):
    assert "my_feature.py, my_net.py" in (author.package / "MODEL_CARD.md").read_text()
    assert "pyyaml==" in (author.package / "requirements.txt").read_text()


@pytest.mark.slow
def test_someone_else_must_consent(author, platform):
    model = shutil.copytree(author.package, platform.folder / "model")
    said = platform.run("predict", model, author.clip, status=1).stderr
    assert "my_net.py" in said and "--trust-code" in said
    for options in ([], ["--ray"]):
        (profile,) = platform.json("predict", model, author.clip, "--trust-code", *options)
        assert profile["age"] == pytest.approx(author.profile["age"])

    def load(**environment):
        command = [sys.executable, "-c", LOAD_WITH_MLFLOW, model, author.clip]
        return subprocess.run(command, env=platform.environment | environment, capture_output=True, text=True)

    assert "PLATFORM_TRUST_CODE=1" in load().stderr
    assert float(load(PLATFORM_TRUST_CODE="1").stdout) == pytest.approx(author.profile["age"])


@pytest.mark.slow
def test_a_config_file_trains_eagerly_on_a_gpu_if_it_cannot_be_captured(platform):
    platform.environment |= simulated_gpu.environment(os.environ)
    waiting = "x, real = frames.transpose(1, 2), mask.unsqueeze(1)\n        assert mask.any().item()"
    platform.write("my_net.py", (EXAMPLES / "my_net.py").read_text().replace(waiting.partition("\n")[0], waiting))
    model = {"backbone": "my_net.py:build", "options": {"hidden": 8, "blocks": 1}}
    config = {"search": {"finalists": 0}, "length": {"seconds": 0.5}, "model": model, "training": {"epochs": 2}}
    done = platform.run("train", platform.write("config.json", json.dumps(config)), *SMALL_DEMO, "--name", "eager")
    assert simulated_gpu.NAME in done.stderr and "your network waits for the GPU" in done.stderr
    assert platform.record("eager").trials[0].state == "complete"


@pytest.mark.slow
@pytest.mark.skipif(not UV.exists(), reason="needs the uv of `make install`")
def test_the_example_runs_on_the_installed_wheel_outside_the_checkout(platform):
    def run(*command):
        done = subprocess.run(
            list(map(str, command)), cwd=platform.folder, env=platform.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    venv = platform.folder / "venv"
    run(UV, "build", "--offline", "--wheel", "--out-dir", "dist", EXAMPLES.parent)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(UV, "pip", "install", "--offline", "--no-deps", "--python", venv, *platform.folder.glob("dist/*.whl"))
    # This environment's libraries. Its own .pth files, which lead to the checkout, are not read.
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    for package in ("speaker_platform", "speaker_trainers"):
        assert run(venv / "bin/python", "-c", f"import {package}; print({package}.__file__)").startswith(str(venv))

    parts = shutil.copytree(EXAMPLES, platform.folder / "mine")
    result = json.loads(run(venv / "bin/platform", *SEARCH, "--space", parts / "space.yaml", "--json"))
    assert result["trials"]["failed"] == 0 and result["test"]["gender"]["accuracy"] > 0.8
    clip, gender = pd.read_parquet(platform.search_folder("mine").clips)[["path", "gender"]].iloc[0]
    for folder in (parts, platform.search_folder("mine").path / "parts"):
        shutil.rmtree(folder)
    assert json.loads(run(venv / "bin/platform", "predict", "mine", clip, "--json"))[0]["gender"] == gender
