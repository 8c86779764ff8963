"""A store that will never take a search's records is found out before the first trial."""

import importlib.util
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mlflow import MlflowClient

from commands import SMALL_DEMO, quiet_port
from speaker_platform.errors import PlatformError
from speaker_platform.tracking import mirror
from speaker_platform.tracking.store import Store, store_problem


@contextmanager
def answering(status, body=b"no"):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def try_writing(stored, command, monkeypatch):
    def try_writing(uri):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        return mirror.Mirror(Store(stored.home), stored.search_folder("heads")).try_writing()

    monkeypatch.setattr(mirror, "_GRACE_SECONDS", 0)
    return try_writing


def test_a_search_ends_before_ray_starts_if_the_server_wants_credentials(platform):
    with answering(401) as address:
        platform.environment["MLFLOW_TRACKING_URI"] = address
        message = platform.run("search", *SMALL_DEMO, "--name", "locked", status=1).stderr
    assert "MLFLOW_TRACKING_TOKEN" in message and "--name locked" in message and "secret" not in message
    assert platform.record("locked").activity == ""


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(403, b"no", "not allowed"), (401, b'{"error": "who are you"}', "who are you"), (200, b"<html>", "valid JSON")],
)
def test_a_refusal_is_an_error(status, body, cause, try_writing):
    with answering(status, body) as address, pytest.raises(PlatformError, match=cause):
        try_writing(address)


def test_a_server_that_is_down_is_tolerated(try_writing, stored):
    assert not try_writing(f"http://127.0.0.1:{quiet_port()}")
    with answering(503) as address:
        assert not try_writing(address)
        assert "503" in store_problem(Store(stored.home))


@pytest.mark.skipif(bool(importlib.util.find_spec("pymssql")), reason="the driver is installed")
def test_a_missing_driver_is_named(try_writing):
    with pytest.raises(PlatformError, match="needs the Python module pymssql"):
        try_writing(f"mssql+pymssql://127.0.0.1:{quiet_port()}/mlflow")


@pytest.mark.skipif(bool(importlib.util.find_spec("pysftp")), reason="the library is installed")
def test_a_missing_artifact_library_is_named(try_writing, stored):
    # Another home's database stands in for a store whose experiment keeps its artifacts elsewhere.
    other = stored.folder / "other.db"
    (stored.home.mlflow / "mlflow.db").rename(other)
    client = MlflowClient(f"sqlite:///{other}")
    client.rename_experiment(client.get_experiment_by_name("heads").experiment_id, "earlier")
    client.create_experiment("heads", f"sftp://127.0.0.1:{quiet_port()}/artifacts")
    with pytest.raises(PlatformError, match="needs the Python module"):
        try_writing(f"sqlite:///{other}")


@pytest.mark.parametrize(
    ("variable", "uri"),
    [("TRACKING", "databricks"), ("TRACKING", "databricks://profile"), ("REGISTRY", "databricks-uc")],
)
def test_databricks_is_refused_by_name(variable, uri, platform, command, monkeypatch):
    monkeypatch.setenv(f"MLFLOW_{variable}_URI", uri)
    assert f"MLFLOW_{variable}_URI names Databricks" in command("models", status=1).err
    assert "Databricks" in store_problem(Store(platform.home))
