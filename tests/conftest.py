import atexit
import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from commands import SMALL_DEMO, Platform
from speaker_platform.environment import Environment

# For the tests that use MLflow in this process. Commands that are run as a user would do not inherit it.
_FOR_THE_WHOLE_RUN = ExitStack()
_FOR_THE_WHOLE_RUN.enter_context(Environment.current().applied_to_mlflow())
atexit.register(_FOR_THE_WHOLE_RUN.close)
# On few or busy cores, threads that wait for each other make tiny networks many times slower.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real speech in ../shared/data")
    return folder


@pytest.fixture
def platform(tmp_path):
    return Platform(tmp_path)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A home with one finished synthetic search, named `first`, and its JSON as `.result`. Tests leave it as it is."""
    # Made once for all of pytest-xdist's workers, whose own folders lie side by side.
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished"
    folder.mkdir(exist_ok=True)
    platform, result = Platform(folder), folder.with_suffix(".json")
    with FileLock(folder.with_suffix(".lock")):
        if not result.exists():
            result.write_text(platform.run("search", *SMALL_DEMO, "--trials", 16, "--name", "first", "--json").stdout)
    platform.result = json.loads(result.read_text())
    return platform
