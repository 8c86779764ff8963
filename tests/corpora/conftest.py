import pandas as pd
import pytest

from corpora.layouts import TAKES
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.home import Home


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PLATFORM_HOME", str(tmp_path / "home"))
    return Home.from_environment()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "voices").mkdir()
    return tmp_path / "voices"


@pytest.fixture
def load(home):
    def load(name, path, tasks=None, **options):
        return load_corpus(CorpusRequest(name=name, data={name: path}, **options), home, tasks)

    return load


@pytest.fixture
def table():
    """A user's table. Loading needs no audio, so there is none."""
    rows = [(f"{p.number}/{take}.wav", f"s{p.number}", str(p.age), p.gender) for p, take in TAKES]
    return pd.DataFrame(rows, columns=["path", "speaker", "age", "gender"])


@pytest.fixture
def load_table(load, root):
    def load_table(table, tasks=None, **options):
        table.to_csv(root / "clips.csv", index=False)
        return load("csv", root, tasks, **options)

    return load_table
