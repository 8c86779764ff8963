"""What outlasts a cloud's head, against an S3 server on loopback."""

import sqlite3
import uuid
from contextlib import closing

import boto3
import pytest
from moto.server import ThreadedMotoServer

from speaker_platform.cluster.layout import SAVE_PROBLEM
from speaker_platform.cluster.saving import SavedHome
from speaker_platform.cluster.shelves import BucketShelf, FolderShelf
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
        return root, SavedHome(Home(root), BucketShelf(bucket=bucket.name, folder=cluster, region="us-east-1"))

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
    events = saved._shelf.s3.meta.events
    events.register("provide-client-params.s3.PutObject", lambda params, **_: sent.append(params["Key"]))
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
    root, saved, _ = used_head
    saved.try_saving()
    bucket.delete()
    with pytest.raises(PlatformError, match="NoSuchBucket"):
        saved.try_saving()
    saved.save_or_note_why_not()
    assert "NoSuchBucket" in (root / SAVE_PROBLEM).read_text()
    with pytest.raises(PlatformError, match=f"cannot save to s3://{bucket.name}/speakers/"):
        saved.save()
    bucket.create()
    saved.save()
    assert keys(bucket) == {*KEPT, "mlflow/mlflow.db"}
    assert not (root / SAVE_PROBLEM).exists()


def test_a_home_on_a_shared_disk_gets_back_what_a_job_did_and_keeps_the_rest(tmp_path):
    kept, working = tmp_path / "kept", tmp_path / "working"
    for name in [*KEPT, "mlflow/backup.db", "searches/b/journal.jsonl", "cache/shard"]:
        write_atomically(kept / name, name.encode())
    working.mkdir()
    with closing(sqlite3.connect(kept / "mlflow/mlflow.db", isolation_level=None)) as reader:
        # Still open, so the row is only in the write-ahead log.
        reader.executescript("PRAGMA journal_mode=WAL; CREATE TABLE models (name); INSERT INTO models VALUES ('a')")
        saved = SavedHome(Home(working), FolderShelf(kept))
        saved.restore()
    assert not (working / "cache").exists()
    with closing(sqlite3.connect(working / "mlflow/mlflow.db", isolation_level=None)) as database:
        database.execute("INSERT INTO models VALUES ('b')")
    (working / "searches/b/journal.jsonl").unlink()
    saved.save()
    with closing(sqlite3.connect(kept / "mlflow/mlflow.db")) as database:
        assert database.execute("SELECT name FROM models").fetchall() == [("a",), ("b",)]
    assert [path.name for path in (kept / "searches").iterdir()] == ["a"]
    assert all((kept / name).exists() for name in [*KEPT, "mlflow/backup.db", "cache/shard"])
