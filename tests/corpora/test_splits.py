import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.corpora.age_groups import DEFAULT_AGE_GROUP
from speaker_platform.corpora.corpus import COLUMNS, Corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.splits.assignment import assign_splits
from speaker_platform.corpora.splits.by_speaker import split_by_speaker
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.search.folds import Folds

people = st.lists(
    st.tuples(st.sampled_from(["female", "male", None]), st.floats(5, 90) | st.just(np.nan), st.integers(1, 3)),
    min_size=3,
    max_size=60,
)


def sides(corpus):
    return corpus.clips.groupby("speaker")["split"].agg(lambda splits: "+".join(sorted(set(splits))))


def checks(corpus, same=(), **problems):
    sounds = corpus.clips["utterance"].mask(corpus.clips["utterance"].isin(same), "same")
    problem = pd.Series("", index=sounds.index)
    for reason, rows in problems.items():
        problem[rows] = reason
    return pd.DataFrame({"key": corpus.clips["utterance"], "sound": sounds, "seconds": 1.0, "problem": problem})


def with_test(table):
    return table.assign(split=["train"] * 45 + ["test"] * 15)


@given(people, st.integers(0, 2**32), st.randoms())
def test_any_corpus_splits_by_speaker_whatever_its_order(people, seed, random):
    rows = [(f"s{n}", "", gender, age) for n, (gender, age, clips) in enumerate(people) for _ in range(clips)]
    clips = pd.DataFrame(rows, columns=["speaker", "split", "gender", "age"])
    splits, _ = split_by_speaker(clips, clips[["gender", "age"]], seed)
    assert (splits.groupby(clips["speaker"]).nunique() == 1).all()
    sizes = clips["speaker"].groupby(splits).nunique()
    assert set(sizes.index) == {"train", "validation", "test"}
    assert abs(sizes["test"] - 0.2 * len(people)) < 1
    shuffled = clips.loc[random.sample(list(clips.index), len(clips))]
    assert split_by_speaker(shuffled, shuffled[["gender", "age"]], seed)[0].sort_index().equals(splits)


@pytest.mark.parametrize("seed", range(3))
def test_every_label_is_stratified_at_once(seed):
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame(
        {
            "gender": rng.choice(["female", "male"], 500, p=[0.2, 0.8]),
            "accent": rng.choice(list("abcdefgh"), 500),
            "sparse": ["x", "y"] * 4 + [None] * 492,
        }
    )
    splits, _ = split_by_speaker(pd.DataFrame({"speaker": labels.index.astype(str), "split": ""}), labels, seed)
    for column in ("gender", "accent"):
        counts = pd.crosstab(labels[column], splits)
        assert (counts["test"] - 0.2 * counts.sum(axis=1)).abs().max() <= 2
    assert splits[:8].nunique() == 3


def test_only_the_split_seed_changes_the_split(table, load_table):
    split = sides(load_table(table))
    assert sides(load_table(table, ["gender"], age_groups=(25, 35), max_clips_per_speaker=1)).equals(split)
    assert not sides(load_table(table, split_seed=1)).equals(split)


def test_supplied_test_labels_change_nothing_that_is_learned(table, load_table):
    table = with_test(table).assign(accent=["a"] * 21 + ["b"] * 21 + ["c"] * 3 + ["a"] * 15)
    before = load_table(table, min_class_speakers=2, balance={"gender": 10})
    table.loc[48:, ["accent", "age", "gender"]] = ["c", "80", "male"]
    after = load_table(table, min_class_speakers=2, balance={"gender": 10})
    assert after.clips[["utterance", "split"]].equals(before.clips[["utterance", "split"]])
    assert after.classes == before.classes == {"gender": ("female", "male"), "accent": ("a", "b")}


def test_a_speaker_on_both_sides_is_reported_and_can_be_put_right(table, load_table):
    table = with_test(table)
    table.loc[0, "split"] = "test"
    corpus = load_table(table)
    assert not corpus.unseen_speakers
    assert "1 speaker on both sides (s0)" in corpus.notes[0]
    redrawn = load_table(table, split="speaker")
    assert redrawn.unseen_speakers
    assert not sides(redrawn).str.contains("+", regex=False).any()


def test_a_leaking_validation_split_is_drawn_again(table, load_table):
    corpus = load_table(table.assign(split=["train", "train", "dev"] * 15 + ["test"] * 15))
    assert corpus.unseen_speakers
    assert sides(corpus).value_counts().to_dict() == {"train": 13, "test": 5, "validation": 2}


def test_a_clip_with_no_split_follows_its_speaker(table, load_table):
    corpus = load_table(table.assign(split=[""] * 45 + ["test", "", ""] * 5))
    assert sides(corpus).value_counts().to_dict() == {"train": 13, "test": 5, "validation": 2}


def test_by_clip_is_stratified_and_marked(table, load_table):
    corpus = load_table(table, split="clip")
    assert not corpus.unseen_speakers
    assert corpus.clips.query("split == 'test'")["gender"].value_counts().tolist() == [6, 6]


def test_identification_splits_within_speakers(load_table):
    speakers = ["a"] * 10 + ["b"] * 20 + ["c"] * 2
    table = pd.DataFrame({"path": [f"{n}.wav" for n in range(32)], "speaker": speakers})
    corpus = load_table(table, ["speaker"])
    assert (corpus.name, corpus.unseen_speakers, len(corpus.left_out)) == ("voices-speaker", False, 2)
    counts = pd.crosstab(corpus.labels["speaker"], corpus.clips["split"])
    assert counts[["train", "validation", "test"]].to_numpy().tolist() == [[7, 1, 2], [14, 2, 4]]
    with pytest.raises(PlatformError, match="cannot share a model"):
        load_table(table, ["speaker", "age"])


def test_two_speakers_are_too_few(table, load_table):
    with pytest.raises(PlatformError, match="too small to split: with 2 speakers"):
        load_table(table[:6])


def test_speakers_who_share_audio_end_on_one_side_of_a_drawn_split(table, load_table):
    corpus = load_table(table)
    twins = corpus.clips.groupby("split").first()
    usable = keep_usable(corpus, checks(corpus, same=twins["utterance"]))
    assert usable.unseen_speakers
    joined = usable.clips[corpus.clips["speaker"].isin(twins["speaker"])]
    assert joined[["speaker", "split"]].to_numpy().tolist() == [[twins["speaker"].min(), "train"]] * 9
    assert usable.clips["speaker"].nunique() == 18


@given(st.lists(st.tuples(st.integers(0, 59), st.integers(0, 59)), max_size=3), st.integers(0, 2**32))
def test_no_chain_of_shared_audio_crosses_a_split_or_a_fold(pairs, seed):
    ids = pd.Series([f"s{row // 2}" for row in range(120)])
    clips = pd.DataFrame(dict.fromkeys(COLUMNS, np.nan) | {"speaker": ids, "source": "csv", "split": ""})
    clips = clips.assign(utterance=clips.index.astype(str), age=clips.index // 2 + 20.0, **{DEFAULT_AGE_GROUP: "x"})
    clips["path"] = clips["utterance"] + ".wav"
    corpus = assign_splits(Corpus("c", CorpusRequest(name="csv", split_seed=seed), clips, ("age",)))
    found = checks(corpus)
    # Each speaker has two recordings, so pairs can form a chain.
    for first, second in pairs:
        found.loc[2 * first, "sound"] = found.loc[2 * second + 1, "sound"]
    usable = keep_usable(corpus, found)
    place = usable.clips["split"].copy()
    for number, rows in enumerate(Folds(usable).cross_validation(5)):
        place[rows] += f" {number}"
    assert usable.unseen_speakers and len(usable.clips) == 120
    assert place.groupby(found["sound"]).nunique().max() == place.groupby(ids).nunique().max() == 1


def test_a_speaker_whose_only_clip_is_a_copy_of_test_audio_leaves_test_unseen(table, load_table):
    corpus = load_table(with_test(table)[2:])
    usable = keep_usable(corpus, checks(corpus, same=["0/2.wav", "0/3.wav", "19/1.wav"]))
    assert usable.unseen_speakers and len(usable.left_out) == 1


@pytest.mark.parametrize(("tasks", "split"), [(["speaker"], "auto"), (None, "clip")])
def test_altered_copies_stay_beside_their_originals(table, load_table, tasks, split):
    originals = table.assign(copy_of=table["path"])
    both = pd.concat([originals, originals.assign(path="fast-" + table["path"])])
    clips = load_table(both, tasks, split=split).clips
    assert clips["split"].nunique() == 3 and clips.groupby("copy_of")["split"].nunique().max() == 1


def test_audio_on_both_sides_of_a_supplied_split_leaves_training_and_is_reported(table, load_table):
    corpus = load_table(with_test(table))
    usable = keep_usable(corpus, checks(corpus, same=["0/1.wav", "19/1.wav"]))
    assert not usable.unseen_speakers
    assert usable.left_out["utterance"].tolist() == ["0/1.wav"]
    assert (usable.clips["split"] == "test").sum() == 15


def test_unusable_clips_are_listed_until_there_are_too_many(table, load_table):
    corpus = load_table(table)
    usable = keep_usable(corpus, checks(corpus, silent=[0, 7]))
    assert usable.left_out["reason"].tolist() == ["silent"] * 2
    assert f"2 silent, as in {corpus.clips['path'][0]}" in usable.notes[-1]
    assert usable.labels.index.equals(pd.RangeIndex(58))
    assert usable.clips["key"].equals(usable.clips["utterance"].rename("key"))
    with pytest.raises(PlatformError, match=r"30 of the 60 clips.*not unpacked.*--max-unusable"):
        keep_usable(corpus, checks(corpus, missing=range(0, 60, 2)))
    with pytest.raises(PlatformError, match="nothing is left for validation"):
        keep_usable(corpus, checks(corpus, silent=corpus.clips["split"] == "validation"))
