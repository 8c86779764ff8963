"""The measure of unfamiliar speech, on synthetic summaries."""

import numpy as np
import pytest

from speaker_trainers.inference.familiarity import FAMILIARITY_FILE, Familiarity
from speaker_trainers.inference.formats import UnreadableModel

WIDTH, CLIPS_EACH = 200, 6
TRAITS = np.random.default_rng(0).standard_normal((4, WIDTH))


def voices(count, seed, spread=1.0):
    """Speakers differ in four traits and a little in all else. A shorter clip is noisier."""
    random = np.random.default_rng(seed)
    own = spread * random.standard_normal((count, 4)) @ TRAITS + 0.3 * random.standard_normal((count, WIDTH))
    seconds = random.uniform(1, 10, count * CLIPS_EACH)
    summaries = own.repeat(CLIPS_EACH, axis=0) + random.standard_normal((len(seconds), WIDTH)) / seconds[:, None] ** 0.5
    return summaries.astype(np.float32), np.arange(count).repeat(CLIPS_EACH), seconds


@pytest.fixture(scope="module")
def familiarity():
    return Familiarity.fit(0, *voices(200, seed=1))


def test_few_new_speakers_are_flagged_at_any_length(familiarity):
    summaries, _, seconds = voices(500, seed=2)
    flagged = familiarity.unfamiliarity(summaries, seconds)[:, 0] > 1
    assert 0 < flagged.mean() < 0.05
    assert flagged[seconds > 6].mean() < 0.05
    assert flagged[seconds < 2].mean() < 0.15
    assert (familiarity.unfamiliarity(summaries[seconds < 2]) > 1).mean() > 0.9


def test_new_traits_and_extreme_old_ones_are_flagged(familiarity):
    summaries, _, seconds = voices(100, seed=3)
    new_trait = np.random.default_rng(4).standard_normal(WIDTH)
    for strange in (summaries + new_trait, summaries + 9 * TRAITS[0]):
        assert (familiarity.unfamiliarity(strange, seconds) > 1).mean() > 0.9


def test_what_is_stored_holds_no_speakers_own_voice(tmp_path):
    random = np.random.default_rng(5)
    people = random.standard_normal((12, WIDTH)).astype(np.float32)
    Familiarity.fit(0, people.repeat(20, axis=0), np.arange(12).repeat(20), None).save(tmp_path)
    stored = Familiarity.load(tmp_path).components
    left_unexplained = stored.distances(people)[:, 1] / np.linalg.norm(
        (people - stored.mean) / stored.deviation, axis=1
    )
    assert left_unexplained.min() > 0.4


@pytest.mark.parametrize("most_bytes", [3500, 8000, np.inf])
def test_the_file_is_bounded_and_reads_back(tmp_path, most_bytes):
    summaries, speakers, seconds = voices(200, seed=6)
    fitted = Familiarity.fit(3, summaries, speakers, seconds, most_bytes)
    fitted.save(tmp_path)
    assert (tmp_path / FAMILIARITY_FILE).stat().st_size <= min(most_bytes, 18 * WIDTH * 4 + 1000)
    loaded = Familiarity.load(tmp_path)
    assert loaded.member == 3
    assert np.array_equal(loaded.unfamiliarity(summaries, seconds), fitted.unfamiliarity(summaries, seconds))


def test_too_little_gives_none_and_damage_is_named(tmp_path):
    assert Familiarity.fit(0, *voices(3, seed=7)) is None
    assert Familiarity.fit(0, *voices(50, seed=7), most_bytes=2000) is None
    assert Familiarity.load(tmp_path) is None
    (tmp_path / FAMILIARITY_FILE).write_bytes(b"cut")
    with pytest.raises(UnreadableModel, match="is damaged"):
        Familiarity.load(tmp_path)
