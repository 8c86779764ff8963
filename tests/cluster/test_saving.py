"""What outlasts a cloud's head, against an S3 server on loopback."""

import sqlite3
import uuid
from contextlib import closing

import boto3
import pytest
from moto.server import ThreadedMotoServer

from speaker_platform.cluster.saving import SavedHome
from speaker_platform.errors import PlatformError
from speaker_platform.files import write_atomically
from speaker_platform.home import Home

KEPT = ["searches/a/journal.jsonl", "searches/a/fits/0.weights", "mlflow/artifacts/1/MLmodel", "mlflow/mlflow-version"]
NOT_KEPT = ["searches/a/lock", "searches/a/stop", "searches/a/fits/.x.partial", "cache/shard", "corpora/demo/a.wav"]


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(laptop, endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return boto3.resource("s3", "us-east-1").create_bucket(Bucket=uuid.uuid4().hex)


@pytest.fixture
def new_head(bucket, tmp_path):
    def make(cluster="speakers"):
        (root := tmp_path / uuid.uuid4().hex).mkdir()
        return root, SavedHome(Home(root), bucket=bucket.name, folder=cluster, region="us-east-1")

    return make


@pytest.fixture
def used_head(new_head):
    root, saved = new_head()
    saved.restore()
    for name in KEPT + NOT_KEPT:
        write_atomically(root / name, name.encode())
    with closing(sqlite3.connect(root / "mlflow/mlflow.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE models (name); INSERT INTO models VALUES ('a')")
        yield root, saved, database


def keys(bucket):
    return {each.key.removeprefix("speakers/") for each in bucket.objects.all()}


def uploads_of(saved):
    sent = []
    saved._s3.meta.events.register("provide-client-params.s3.PutObject", lambda params, **_: sent.append(params["Key"]))
    return sent


def test_a_new_head_gets_the_searches_and_the_open_database(used_head, new_head, bucket):
    root, saved, database = used_head
    saved.save()
    database.execute("INSERT INTO models VALUES ('b')")
    saved.save()
    assert keys(bucket) == {*KEPT, "mlflow/mlflow.db"}

    second, restored = new_head()
    restored.restore()
    assert all((second / name).read_bytes() == (root / name).read_bytes() for name in KEPT)
    with closing(sqlite3.connect(second / "mlflow/mlflow.db")) as copy:
        assert copy.execute("SELECT name FROM models").fetchall() == [("a",), ("b",)]

    other, of_another_cluster = new_head("speak")
    of_another_cluster.restore()
    assert not (other / "searches").exists()


def test_only_changes_are_sent_and_the_journal_goes_last(used_head, bucket):
    root, saved, _ = used_head
    sent = uploads_of(saved)
    saved.save()
    assert sent[-2:] == ["speakers/mlflow/mlflow.db", "speakers/searches/a/journal.jsonl"]
    sent.clear()
    (root / KEPT[0]).write_text("longer than it was before")
    (root / KEPT[1]).unlink()
    saved.save()
    assert sent == [f"speakers/{KEPT[0]}"]
    assert KEPT[1] not in keys(bucket)


def test_neither_side_is_overwritten_by_an_older_one(used_head, new_head, bucket):
    root, saved, _ = used_head
    saved.save()
    (root / KEPT[0]).write_text("newer")
    saved.restore()
    assert (root / KEPT[0]).read_text() == "newer"

    second, never_restored = new_head()
    write_atomically(second / KEPT[0], b"empty")
    never_restored.save()
    assert bucket.Object(f"speakers/{KEPT[0]}").get()["Body"].read() == KEPT[0].encode()


def test_a_failed_save_is_an_error_and_the_next_one_makes_up_for_it(used_head, bucket):
    _, saved, _ = used_head
    bucket.delete()
    with pytest.raises(PlatformError, match=f"cannot save to s3://{bucket.name}/speakers/"):
        saved.save()
    bucket.create()
    saved.save()
    assert keys(bucket) == {*KEPT, "mlflow/mlflow.db"}
