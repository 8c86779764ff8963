import ast
import base64
import ensurepip
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from commands import quiet_port
from speaker_trainers.inference import pyfunc


@pytest.fixture(scope="module")
def loaded(package):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(package))


def test_pyfunc_takes_what_users_try(loaded, model, clips):
    path = Path(clips["path"].iloc[0])
    content, expected = path.read_bytes(), model.predict(path)["age"][0]
    for given in (content, [content], [path], pd.Series([path]), pd.DataFrame({"audio": [content]}), {"audio": [path]}):
        assert loaded.predict(given)["age"].tolist() == [pytest.approx(expected)]
    assert list(loaded.predict(loaded.input_example)) == loaded.metadata.get_output_schema().input_names()
    with pytest.raises(pyfunc.NotAudioBytes, match=r"pathlib\.Path"):
        loaded.predict([str(path.with_name("a.wav"))])


def test_bytes_have_limits(loaded):
    with pytest.raises(pyfunc.RequestTooLarge):
        loaded.predict([bytes(pyfunc.MOST_BYTES + 1)])
    soundfile.write(
        buffer := io.BytesIO(), np.zeros(8000 * (pyfunc.LONGEST_SECONDS + 5), np.int16), 8000, format="FLAC"
    )
    with pytest.raises(ValueError, match="longer than the limit"):
        loaded.predict(buffer.getvalue())


def test_requirements_pin_all_that_the_carried_wheel_imports(package):
    pins = (package / "requirements.txt").read_text().splitlines()
    with zipfile.ZipFile(next(package.glob("wheels/*.whl"))) as archive:
        trees = [ast.parse(archive.read(name)) for name in archive.namelist() if name.endswith(".py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    needed = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names - {"speaker_trainers"}
    distributions = packages_distributions()
    pinned = {pin.partition("==")[0] for pin in pins if "==" in pin}
    assert {distributions[name][0].lower().replace("_", "-") for name in needed} <= pinned


def test_pip_finds_the_carried_wheel_from_another_folder_as_in_mlflows_docker_image(package, tmp_path):
    copy = shutil.copytree(package, tmp_path / "model")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    # The other packages would have to be downloaded.
    lines = (copy / "requirements.txt").read_text().splitlines()
    (copy / "requirements.txt").write_text("\n".join(each for each in lines if "==" not in each or "speaker" in each))
    pip = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None)
    if pip is None:
        pytest.skip("needs the pip that Python bundles")
    python, options = tmp_path / "image/bin/python", ["--isolated", "--no-index", "--no-compile"]
    subprocess.run(
        [python, pip / "pip", "install", *options, "-r", copy / "requirements.txt"], cwd=tmp_path, check=True
    )
    program = "import speaker_trainers; print(speaker_trainers.__version__)"
    assert f"speaker_trainers=={subprocess.check_output([python, '-c', program], text=True).strip()}" in lines


def test_a_package_holds_no_pickle_and_nothing_from_the_working_folder(hostile):
    files = [path for path in hostile.home.mlflow.glob("artifacts/**/*") if path.is_file()]
    assert {path.suffix for path in files} <= {
        "",
        ".json",
        ".yaml",
        ".txt",
        ".md",
        ".safetensors",
        ".parquet",
        ".whl",
        ".csv",
        ".html",
    }
    assert {"report.html", "report.predictions.csv", "split.csv", "MODEL_CARD.md"} <= {path.name for path in files}


def test_the_card_gives_the_journals_scores_and_its_limits(finished, package, hostile):
    card = (package / "MODEL_CARD.md").read_text()
    assert f"| age MAE (years) | {finished.result['test']['age']['mae']:.2f} |" in card
    assert "synthetic voices" in card and "Gender means the corpus's label" in card and "| female |" in card
    description = hostile.mlflow().get_model_version_by_alias("own", "champion").description
    outside_code = [line for line in description.splitlines() if not line.startswith("    ")]
    assert "&lt;script>" in description and not any("<script>" in line for line in outside_code)


def test_a_copied_model_is_served_from_its_own_wheel_with_no_home_or_cache(package, model, clips, tmp_path):
    copy = shutil.copytree(package, tmp_path / "model")
    port = quiet_port()
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "HOME": str(tmp_path),
        "PYTHONPATH": str(next(copy.glob("wheels/*.whl"))),
        "HF_HUB_OFFLINE": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    command = ["mlflow", "models", "serve", "-m", copy, "--env-manager", "local", "--port", str(port)]
    server = subprocess.Popen(command, env=environment, cwd=tmp_path, start_new_session=True)

    def post(body, kind="application/json"):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", content, {"Content-Type": kind})
        try:
            return 200, json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def records(text):
        return {"dataframe_records": [{"audio": text}]}

    try:
        while server.poll() is None and not _listens(port):
            time.sleep(0.2)
        path = clips["path"].iloc[0]
        encoded, expected = base64.b64encode(Path(path).read_bytes()).decode(), model.predict(path)["age"][0]
        for body in (records(encoded), {"inputs": [encoded]}):
            status, answer = post(body)
            assert status == 200, answer
            assert answer["predictions"][0]["age"] == pytest.approx(expected, abs=1e-3)
        broken = base64.encodebytes(b"not audio" * 20).decode()
        batch = [{"audio": broken}, {"channel": 0, "audio": encoded}, {"audio": encoded, "channel": 1}]
        for form in ("dataframe_records", "inputs"):
            status, answer = post({form: batch})
            assert status == 200, answer
            assert [row["error"] for row in answer["predictions"]] == ["undecodable", "", "no channel 1"]
            assert [row["age"] for row in answer["predictions"]] == [None, pytest.approx(expected, abs=1e-3), None]
        status, answer = post(records(base64.b64encode(bytes(pyfunc.MOST_BYTES + 1)).decode()))
        assert status == 400 and "RequestTooLarge" in answer
        named = [post(records(path)), post({"inputs": [path]}), post(f"audio\n{path}\n".encode(), "text/csv")]
        assert [status for status, _ in named] == [400] * 3
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
