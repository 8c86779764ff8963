from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def cluster_file():
    return lambda name: yaml.safe_load((CHECKOUT / name).read_text())


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """This process as a laptop in the checkout, with a home of its own and no way to a real cloud."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_CONFIG_FILE", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    settings = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in {**settings, "HOME": tmp_path, "PLATFORM_HOME": tmp_path / "home"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(CHECKOUT)
    return tmp_path
