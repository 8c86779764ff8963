"""A search of journal format 1 goes on with the corpus that it stored, however its files are read today."""

import shutil

import pandas as pd
import pytest

from speaker_platform.corpora.corpus import LISTED_SPEAKER, SOUND
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import Refused
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.search.planning import plan_search
from speaker_platform.search.request import SearchRequest
from speaker_platform.search.snapshot import pin_corpus


class Stored:
    """A search on a table, prepared and then cut back to what format 1 stored. Each clip's key is its file's name."""

    def __init__(self, platform):
        self.home, self.folder, self.data = platform.home, platform.search_folder("s"), platform.folder / "voices"
        self.data.mkdir()
        rows = [(f"{n}.wav", f"s{n // 2}", 20.0 + n // 2, ["female", "male"][n // 2 % 2]) for n in range(60)]
        self.table = pd.DataFrame(rows, columns=["path", "speaker", "age", "gender"])
        for name in self.table["path"]:
            (self.data / name).touch()
        self.open(self.table)
        self.clips = pd.read_parquet(self.folder.clips).drop(columns=[SOUND, LISTED_SPEAKER])
        self.clips.to_parquet(self.folder.clips)
        self.folder.fit("0-fold0-0").weights.parent.mkdir(exist_ok=True)
        self.folder.fit("0-fold0-0").weights.touch()

    def open(self, table, keys=()):
        table.to_csv(self.data / "clips.csv", index=False)
        request = SearchRequest(
            CorpusRequest(name="csv", data={"csv": self.data / "clips.csv"}), name="s", space="demo"
        )
        plan = plan_search(request, self.home)
        names = plan.corpus.clips["path"].str.rpartition("/")[2].replace(dict(keys))
        corpus = keep_usable(plan.corpus, pd.DataFrame({"key": names, "sound": names, "seconds": 1.0, "problem": ""}))
        created = events.Created(name="s", id="0", settings=plan.settings, versions={})
        with Journal.open(self.folder, created, None) as journal:
            pin_corpus(journal, corpus, {}, None)
        self.record = journal.record
        return corpus

    def speaker_in(self, split):
        return self.clips["speaker"][self.clips["split"] == split].iloc[0]


@pytest.fixture
def stored(platform):
    return Stored(platform)


def test_it_keeps_its_clips_labels_and_split_when_they_would_now_be_read_otherwise(stored):
    table = pd.concat([stored.table, stored.table[:1].assign(path="new.wav", speaker="new")], ignore_index=True)
    table.loc[:1, "gender"] = None
    corpus = stored.open(table)
    columns = ["utterance", "speaker", "split", "age", "gender"]
    assert corpus.clips[columns].equals(stored.clips[columns])
    assert "does not use 1 new clip (new.wav)" in corpus.notes[0]
    assert stored.record.prepared is stored.record.first_prepared and stored.folder.fit("0-fold0-0").weights.exists()


def test_it_follows_a_moved_table_that_can_no_longer_be_read(stored):
    stored.data = shutil.move(stored.data, stored.data.with_name("moved"))
    corpus = stored.open(stored.table.drop(columns="speaker"))
    assert list(corpus.clips["path"]) == [str(stored.data / name) for name in stored.clips["utterance"]]
    assert "A new search would stop at this" in corpus.notes[0]


def test_ids_now_known_to_be_one_speaker_void_its_folds_and_its_claim_of_unseen_speakers(stored):
    table = stored.table.replace({"speaker": {stored.speaker_in("train"): stored.speaker_in("test")}})
    corpus = stored.open(table)
    assert corpus.clips["split"].equals(stored.clips["split"])
    assert not stored.record.prepared.unseen_speakers and not stored.folder.fit("0-fold0-0").weights.exists()
    assert stored.record.prepared.data_fingerprint != stored.record.first_prepared.data_fingerprint
    # Folds that are trained from now on are right, and stay.
    stored.folder.fit("0-fold0-0").weights.touch()
    stored.open(table)
    assert stored.folder.fit("0-fold0-0").weights.exists()


def test_what_the_user_changed_is_still_refused(stored):
    with pytest.raises(Refused, match=r"1 clip gone or unusable: 0\.wav"):
        stored.open(stored.table[1:])
    with pytest.raises(Refused, match="2 clips with another age"):
        stored.open(stored.table.replace({"age": {20.0: 21.0}}))
    with pytest.raises(Refused, match=r"1 clip with another recording: 7\.wav"):
        stored.open(stored.table, keys={"7.wav": "other"})
