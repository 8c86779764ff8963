"""What `--test-on` scores, and under which name, without a search."""

from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from speaker_platform.corpora.corpus import SOUND
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.record import events
from speaker_platform.search.other_corpora import locations, read_again, read_asked, unheard_part, with_distinct_names


@pytest.fixture
def table(platform):
    def table(name, speakers, ages=True):
        rows = pd.DataFrame({"speaker": speakers, "path": [f"{n}.wav" for n in range(len(speakers))]})
        rows = rows.assign(
            age=(rows.index + 20).where(pd.Series(ages, rows.index)), gender=["m", "f"] * (len(rows) // 2)
        )
        (path := platform.folder / name).parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(path, index=False)
        return CorpusRequest(name="csv", data={"csv": path})

    return table


@pytest.fixture
def own(table, platform):
    return load_corpus(table("own/clips.csv", [f"s{n}" for n in range(30)]), platform.home)


def test_no_two_corpora_share_a_name_in_one_command_or_across_several(table, own, platform):
    paths = ["calls/a.csv", "calls/b.csv", "old/calls/a.csv", "calls/a.csv"]
    corpora = read_asked([table(path, ["x", "y"]) for path in paths], own, platform.home)

    def names(corpora, record=None):
        return [corpus.name for corpus in with_distinct_names(corpora, record)]

    assert names(corpora[:1]) == ["calls"]
    assert names(corpora) == ["calls-a", "calls-b", "calls-a-2"]
    scored = SimpleNamespace(tests=[events.Tested(model="m", corpus="calls", data=locations(corpora[0]), scores={})])
    assert names(corpora[1:2], scored) == ["calls-b"]
    assert names(corpora[:2], scored) == ["calls", "calls-b"]


def test_a_task_that_only_heard_speakers_have_is_not_scored(table, own, platform):
    heard = own.clips["speaker"][own.clips["split"] == "validation"].iloc[0]
    (other,) = read_asked([table("other.csv", [heard, "new"], ages=[True, False])], own, platform.home)
    unheard = unheard_part(other, own)
    assert (other.tasks, unheard.tasks) == (("age", "gender"), ("gender",))
    assert list(unheard.clips["speaker"][unheard.clips["split"] == "test"]) == ["new"]


def test_identification_is_scored_on_new_recordings_of_known_speakers(table, platform):
    own = load_corpus(table("own/clips.csv", ["a", "b"] * 5), platform.home, ["speaker"])
    own = replace(own, clips=own.clips.assign(**{SOUND: own.clips["split"]}))
    (other,) = read_asked([table("other.csv", ["a", "a", "b", "b"])], own, platform.home)
    other = replace(other, clips=other.clips.assign(**{SOUND: ["train", "new", "validation", "test"]}))
    assert list(unheard_part(other, own).clips["split"] == "test") == [False, True, False, True]


def test_an_earlier_corpus_that_is_gone_does_not_block_a_resume(table, own, platform):
    requests = [table(name, ["x", "y"]) for name in ("kept/a.csv", "gone/a.csv")]
    requests[1].data["csv"].unlink()
    (kept,), (note,) = read_again(requests, own, platform.home)
    assert kept.name == "kept" and "gone/a.csv does not exist" in note
