"""`platform export` as it is typed, and its file in the light runtime and in MLflow's loader."""

import io
import json
import os
import runpy
import shutil
import tomllib
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pandas as pd
import pytest
import soundfile

from commands import Platform
from speaker_platform import runtime
from speaker_platform.cli.main import main
from speaker_trainers.audio.decoding import decode
from speaker_trainers.audio.speech import detector_file
from speaker_trainers.export import model as exporter
from speaker_trainers.inference.exported import waveform_of
from speaker_trainers.onnx_runtime import open_session
from stored.samples import VOICE, unpack
from use.light_environment import link_distributions, run_python

ROOT = Path(__file__).parents[2]
RUNTIME = tomllib.loads((ROOT / "runtime/pyproject.toml").read_text())["project"]
_COMMAND = "from speaker_runtime import load; from speaker_runtime.command import main; raise SystemExit(main())"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model of the first release: the `result` of exporting it as the folder `served`, and the `file` in that."""
    platform = Platform(tmp_path_factory.mktemp("exported"))
    unpack(1, platform.folder)
    shutil.rmtree(platform.folder / "encoder")
    with mock.patch.dict(os.environ, platform.environment, clear=True), redirect_stdout(io.StringIO()) as printed:
        served = platform.folder / "served"
        assert main(["export", "heads", "--mlflow-model", str(served), "--check", str(VOICE), "--json"]) == 0
    return SimpleNamespace(result=json.loads(printed.getvalue()), served=served, file=served / "data/model.onnx")


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """Runs the runtime's command where only the runtime is installed, with an `extra` of it or none."""
    folder = tmp_path_factory.mktemp("light")
    runpy.run_path(str(ROOT / "runtime/gather.py"))["gather"](
        link_distributions(RUNTIME["dependencies"], folder / "base")
    )
    for extra, requirements in RUNTIME["optional-dependencies"].items():
        link_distributions(requirements, folder / extra)
    return lambda *words, extra="base", status=0: run_python(
        [folder / "base", folder / extra], _COMMAND, *words, status=status
    )


@pytest.fixture
def recordings(tmp_path):
    """Synthetic voices alone and as a call, in two formats, among files that give no prediction."""
    folder, voice = tmp_path / "recordings", decode(VOICE)
    (folder / "=more").mkdir(parents=True)
    shutil.copy(VOICE, folder)
    quiet, higher = np.zeros_like(voice.samples), np.resize(voice.samples[::2], len(voice.samples))
    soundfile.write(folder / "call.wav", np.c_[np.r_[voice.samples, quiet], np.r_[quiet, higher]], voice.rate)
    soundfile.write(folder / "=more/voice.mp3", voice.samples, voice.rate)
    soundfile.write(folder / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 48_000), 16_000)
    (folder / "broken.wav").write_text("no audio")
    (folder / "notes.txt").write_text("no audio")
    return folder


def assert_same_rows(found, expected):
    assert [list(row) for row in found] == [list(row) for row in expected]
    for own, row in zip(found, expected, strict=True):
        for name, value in row.items():
            assert own[name] == pytest.approx(value, abs=0.01 if name.endswith("probabilities") else 0.1), name


def test_a_model_of_the_first_release_runs_in_plain_onnx_runtime_as_it_predicts(stored, command, exported):
    (expected,) = command.json("predict", "heads", VOICE)

    session = open_session(exported.file)
    age, interval, gender = session.run(["age", "age_interval", "gender"], {"waveform": waveform_of(decode(VOICE))})
    np.testing.assert_allclose([*age[0], *interval[0]], [expected["age"], *expected["age_interval"]], atol=0.1)
    metadata = session.get_modelmeta().custom_metadata_map
    by_class = dict(zip(json.loads(metadata["classes"])["gender"], gender[0], strict=True))
    assert by_class == pytest.approx(expected["gender_probabilities"], abs=0.01)
    assert json.loads(metadata["card"])["search"] == "heads" and "MIT License" in metadata["speech_detector_licence"]
    assert exported.result["bytes"] == exported.file.stat().st_size
    assert exported.result["checked_on"] == "1 clip of yours"
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 48_000)).astype(np.float32)
    age, seconds = session.run(["age", "speech_seconds"], {"waveform": noise})
    assert np.isnan(age).all() and seconds == 0


@pytest.mark.parametrize("options", [[], ["--segments"], ["--per-speaker"]])
def test_the_runtime_alone_gives_the_rows_of_predict(stored, command, exported, light, recordings, options):
    status = 0 if options == ["--per-speaker"] else 1
    expected = command("predict", "heads", recordings, *options, "--json", status=status)

    found = light(exported.file, recordings, *options, "--json", status=status)

    assert_same_rows(json.loads(found.stdout), json.loads(expected.out))
    assert found.stderr == expected.err
    if not options:
        rows = json.loads(found.stdout)
        assert [row.get("error") for row in rows] == [None, "undecodable", None, None, "no speech", None]
        assert [row["channel"] for row in rows if "channel" in row] == [0, 1]


def test_the_runtime_reads_tables_with_its_extras_and_names_one_that_it_lacks(
    stored, command, exported, light, recordings
):
    table = stored.write("list.csv", "file;spk;channel;end\nrecordings/call.wav;=a;0;1,5\nrecordings/call.wav;b;1;\n")
    parquet, out = stored.folder / "clips.parquet", stored.folder / "out.csv"
    pd.DataFrame({"audio": [{"bytes": VOICE.read_bytes(), "path": "inside.flac"}]}).to_parquet(parquet)
    assert "extra `tables`" in light(exported.file, table, status=1).stderr
    assert "extra `parquet`" in light(exported.file, parquet, extra="tables", status=1).stderr

    light(exported.file, table, "--out", out, extra="tables")
    command("predict", "heads", table, "--out", "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out), pd.read_csv("expected.csv"), atol=0.1)
    assert pd.read_csv(out)["speaker"].tolist() == ["'=a", "b"]
    found = light(exported.file, parquet, "--json", extra="parquet").stdout
    assert_same_rows(json.loads(found), command.json("predict", "heads", parquet))


def test_the_runtimes_python_api_gives_rows_and_refuses_other_files(exported, tmp_path):
    model = runtime.load(exported.file, threads=1)
    (row,) = model.predict(VOICE)
    assert model.table([row])[["age", "age_low"]].to_numpy().tolist() == [[row["age"], row["age_interval"][0]]]

    newer, cut, other = (tmp_path / f"{name}.onnx" for name in ("newer", "cut", "other"))
    graph = onnx.load(exported.file)
    onnx.helper.set_model_props(graph, model.exported.metadata | {"format": "2"})
    onnx.save(graph, newer)
    cut.write_bytes(exported.file.read_bytes()[:100_000])
    other.write_bytes(detector_file())
    causes = {newer: "upgrade", cut: "is damaged", other: "not one that", tmp_path / "none.onnx": "does not exist"}
    for file, cause in causes.items():
        with pytest.raises(runtime.PlatformError, match=f"{file.name} .*{cause}"):
            runtime.load(file)


def test_the_runtime_has_the_platforms_version_and_bounds():
    platform = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert RUNTIME["version"] == platform["version"]
    assert set(RUNTIME["dependencies"]).union(*RUNTIME["optional-dependencies"].values()) <= {*platform["dependencies"]}


def test_mlflow_loads_an_export_with_only_its_own_requirements(exported, tmp_path):
    pins = [each for each in (exported.served / "requirements.txt").read_text().splitlines() if "==" in each]
    folder = link_distributions([each for each in pins if "speaker" not in each], tmp_path / "served")
    assert not (folder / "torch").exists()
    program = (
        "import sys, pathlib, mlflow.pyfunc, mlflow.pyfunc.scoring_server\n"
        "print(mlflow.pyfunc.load_model(sys.argv[1]).predict([pathlib.Path(sys.argv[2]).read_bytes()])['age'][0])"
    )
    printed = run_python([folder, *exported.served.glob("wheels/*")], program, exported.served, VOICE).stdout
    assert float(printed) == pytest.approx(runtime.load(exported.file).predict(VOICE)[0]["age"], abs=1e-3)


@pytest.mark.slow
def test_it_is_checked_on_held_out_clips_and_not_written_if_it_differs(finished, command, monkeypatch, tmp_path):
    monkeypatch.setenv("PLATFORM_HOME", str(finished.home.root))
    out = tmp_path / "model.onnx"
    result = command.json("export", "demo", "--out", out, "--int8")
    assert "held-out clips" in result["checked_on"] and result["differences"]["age"]["largest"] < 0.5
    written = out.read_bytes()

    preprocessed = exporter.preprocessed
    monkeypatch.setattr(exporter, "preprocessed", lambda clip, config: preprocessed(clip, config)[::2])
    assert "nothing was written" in command("export", "demo", "--out", out, status=1).err
    assert out.read_bytes() == written


def test_only_an_onnx_file_or_a_new_folder_is_written(command):
    assert "exists" in command("export", "demo", "--mlflow-model", ".", status=1).err
    assert "ends in .onnx" in command("export", "demo", "--out", "notes.txt", status=1).err
