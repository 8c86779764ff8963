import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from commands import Platform
from speaker_platform import api
from speaker_platform.cli.main import main
from stored.samples import unpack

HOSTILE_LABELS = {"female": "<script>document.title='ran'</script>", "male": "=1+1"}
_SPACE = "features: {kind: mfcc}\nlength: {seconds: 1}\ntraining: {epochs: 8, learning_rate: 0.01}\n"


@pytest.fixture(scope="session")
def clips(finished):
    return pd.read_parquet(finished.search_folder("first").clips)


@pytest.fixture(scope="session")
def model(finished):
    with mock.patch.dict(os.environ, finished.environment, clear=True):
        return api.load("demo")


@pytest.fixture(scope="session")
def package(finished):
    """The champion's folder in MLflow's format."""
    source = finished.mlflow().get_model_version_by_alias("demo", "champion").source
    return Path(source.removeprefix("file://"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory, clips):
    """A search named `own`, made through the Python API, on synthetic voices whose labels look like code."""
    platform = Platform(tmp_path_factory.mktemp("hostile"))
    platform.labels = set(HOSTILE_LABELS.values())
    table = clips[["path", "speaker", "age", "gender"]].assign(accent=clips["gender"].map(HOSTILE_LABELS))
    data = platform.write("voices.csv", table.to_csv(index=False))
    platform.write("uv.lock", "private")
    platform.write("pyproject.toml", "[project]\nname = 'private'\n")
    with mock.patch.dict(os.environ, platform.environment, clear=True), pytest.MonkeyPatch.context() as patch:
        patch.chdir(platform.folder)
        platform.result = api.search(
            "csv", data=data, space=platform.write("space.yaml", _SPACE), trials=1, name="own", model_name="own", cpus=1
        )
    return platform


@pytest.fixture
def command(platform, monkeypatch, capsys):
    """Runs `platform` in this process, in the home of the `platform` fixture, which saves seconds of imports."""
    for name in [name for name in os.environ if name.endswith("_URI") and name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PLATFORM_HOME", str(platform.home.root))
    monkeypatch.chdir(platform.folder)

    def command(*words, status=0):
        capsys.readouterr()
        returned, printed = main(list(map(str, words))), capsys.readouterr()
        assert returned == status, printed
        return printed

    command.json = lambda *words: json.loads(command(*words, "--json").out)
    return command


@pytest.fixture
def stored(platform):
    """The `platform` fixture with the home that the first release wrote: the searches `stored` and `heads`."""
    unpack(1, platform.folder)
    return platform


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)
