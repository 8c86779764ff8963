import errno
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import soundfile

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.preparation import batches, shards
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.estimating import estimate_cpu_seconds
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.audio.decoding import decode
from speaker_trainers.config import Alteration, AudioConfig, Extraction
from speaker_trainers.features.extraction import extract, origin_of
from trainers.voices import voice

MEL = Extraction(audio=AudioConfig(), kind="mel", mel_bins=24)
COUNT = 40


@pytest.fixture
def home(tmp_path, monkeypatch):
    # So that digests of files written an instant ago are remembered, as those of a real corpus are.
    monkeypatch.setattr("speaker_platform.files._SETTLING_SECONDS", -1)
    return Home(tmp_path / "home")


@pytest.fixture
def audio(tmp_path):
    (tmp_path / "audio").mkdir()
    for number in range(COUNT):
        soundfile.write(tmp_path / "audio" / f"{number:02}.wav", voice(0.2 + number / 100, seed=number).samples, 16_000)
    return tmp_path / "audio"


def cache_of(audio, home, extraction=MEL):
    clips = pd.DataFrame({"path": sorted(map(str, audio.iterdir())), "start": np.nan, "end": np.nan, "channel": np.nan})
    return ClipCache(clips, [extraction], home, origin_of([extraction], "float32"))


def prepare(audio, home, extraction=MEL):
    """Checks every cached clip against a fresh extraction, and returns how many were decoded."""
    cache = cache_of(audio, home, extraction)
    missing = cache.missing_batches()
    for batch in missing:
        batch.run(HeadFiles())
    usable = (checks := cache.checks())[checks["problem"] == ""]
    cached = cache.features(usable["key"])[extraction].open(HeadFiles())
    for row, number in enumerate(usable.index):
        np.testing.assert_array_equal(cached[row], extract(decode(sorted(audio.iterdir())[number]), [extraction])[0])
    return sum(batch.size for batch in missing)


def test_nothing_is_decoded_twice_even_after_the_corpus_moves(audio, home):
    (audio / "05.wav").write_bytes(b"not audio")
    assert prepare(audio, home) == COUNT
    assert prepare(audio, home) == 0
    assert prepare(shutil.copytree(audio, audio.with_name("moved")), home) == 0


def test_changed_file_is_noticed_though_its_size_and_time_are_the_same(audio, home):
    prepare(audio, home)
    before = (path := audio / "00.wav").stat()
    soundfile.write(path, voice(0.2, pitch=250).samples, 16_000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert prepare(audio, home) == 1


def test_changed_setting_is_not_served_from_the_old_one(audio, home):
    prepare(audio, home)
    assert prepare(audio, home, MEL.model_copy(update={"audio": AudioConfig(pre_emphasis=0.97)})) == COUNT


@pytest.mark.parametrize("pattern", ["mel-*/*.frames", "mel-*/*.index", "checks-*/*.index"])
def test_damaged_shard_alone_is_rebuilt(audio, home, pattern):
    prepare(audio, home)
    path = next(home.cache.glob(f"v1/{pattern}"))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert 0 < prepare(audio, home) <= 16


def test_a_shard_is_read_again_only_once_it_has_changed(audio, home, monkeypatch):
    prepare(audio, home)
    monkeypatch.setattr(shards, "digest_file", hashed := Mock(wraps=shards.digest_file))
    assert (prepare(audio, home), hashed.call_count) == (0, 0)
    next(home.cache.glob("v1/mel-*/*.frames")).touch()
    assert (prepare(audio, home), hashed.call_count) == (0, 1)


def test_only_a_sample_of_the_clips_get_views_whatever_else_the_cache_holds(audio, home, monkeypatch):
    view, viewed = MEL.model_copy(update={"alteration": Alteration(kind="short")}), []
    for fewest in (10, COUNT, 10):
        monkeypatch.setattr("speaker_platform.preparation.cache._FEWEST_VIEWED_CLIPS", fewest)
        cache = cache_of(audio, home, view)
        for batch in cache.missing_batches():
            batch.run(HeadFiles())
        viewed.append(np.flatnonzero(cache.features(cache.checks()["key"])[view].length).tolist())
    assert list(map(len, viewed)) == [10, COUNT, 10] and viewed[0] == viewed[2]


def test_estimating_the_cost_writes_nothing_and_passes_over_a_bad_file(audio, home):
    (audio / "05.wav").write_bytes(b"not audio")
    assert estimate_cpu_seconds(cache_of(audio, home).missing_batches(), with_encoders=True) > 0
    assert prepare(audio, home) == COUNT


def test_file_that_changes_midway_poisons_nothing(audio, home):
    first = cache_of(audio, home).missing_batches()[0]
    soundfile.write(audio / "00.wav", voice(0.5, pitch=250).samples, 16_000)
    with pytest.raises(PlatformError, match="changed while it was being read"):
        first.run(HeadFiles())
    assert not list(home.cache.glob("v1/mel-*/*.index"))


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
def test_passing_failure_names_the_file_and_is_not_remembered(audio, home, monkeypatch, error):
    with monkeypatch.context() as patches:
        patches.setattr(batches, "decode", Mock(side_effect=error))
        with pytest.raises(PlatformError, match=r"00\.wav: .*(memory|Too many open files)"):
            prepare(audio, home)
    assert prepare(audio, home) == COUNT
    assert set(cache_of(audio, home).checks()["problem"]) == {""}


def test_pruning_spares_what_is_in_use(audio, platform):
    prepare(audio, platform.home)
    unused = shutil.copytree(used := next(platform.home.cache.glob("v1/mel-*/")), used.with_name("mel-unused"))
    assert "removed" not in platform.run("cache", "--prune", "--idle-days", 3).stdout
    listing = platform.run("cache", "--prune").stdout
    assert (listing.count("in use"), listing.count("removed")) == (1, 1)
    assert used.exists() and not unused.exists()
