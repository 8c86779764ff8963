"""A version in a store on another machine is downloaded once."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from speaker_platform.tracking import fetching
from speaker_platform.tracking.kept_models import MOST_KEPT, kept_copy, kept_models
from stored.samples import VOICE


@pytest.fixture
def downloads(monkeypatch):
    """Makes the home's own artifacts count as another machine's, and lists what is downloaded."""
    sources, download = [], fetching._download
    monkeypatch.setattr(fetching, "local_path", lambda source: None)
    monkeypatch.setattr(fetching, "_download", lambda source, *rest: sources.append(source) or download(source, *rest))
    return sources


def test_a_version_is_downloaded_again_only_if_its_copy_is_damaged_and_goes_when_deleted(stored, command, downloads):
    first = command.json("predict", "heads", VOICE)
    assert command.json("predict", "models:/heads/1", VOICE) == first and len(downloads) == 1
    assert "a copy of models:/heads/1" in command("cache").out

    (kept,) = kept_models(stored.home)
    next(kept.folder.rglob("*.safetensors")).write_bytes(b"cut short")
    assert command.json("predict", "heads", VOICE) == first and len(downloads) == 2

    command("delete", "models:/heads/1", "--with-champion", "--yes")
    assert not kept.folder.exists()


def test_only_the_last_few_are_kept_and_any_that_is_in_use(platform):
    def fetch(number, in_use, download=lambda folder: shutil.copytree(VOICE.parent / "format-1", folder / "model")):
        version = SimpleNamespace(name="m", version=number, creation_timestamp=0, source="s3://bucket/model")
        return kept_copy(version, platform.home, download, in_use)

    with ExitStack() as long_use:
        copies = [fetch(0, long_use)]
        for number in range(1, MOST_KEPT + 2):
            with ExitStack() as use:
                copies.append(fetch(number, use))
        assert [each.exists() for each in copies] == [True, False, *[True] * MOST_KEPT]

    with ExitStack() as use, pytest.raises(FileNotFoundError):
        fetch(9, use, lambda folder: shutil.copy(VOICE, folder) and shutil.copy(folder / "lost", folder))
    assert sum(path.is_dir() for path in (platform.home.cache / "models").iterdir()) == MOST_KEPT + 1
