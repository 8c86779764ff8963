"""Who counts as the same speaker."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.corpora.corpus import SOUND
from speaker_platform.corpora.heard import HeardClips
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.same_speaker import Listing, number_speakers

clip_lists = st.lists(st.tuples(st.sampled_from("abcdefgh"), st.integers(0, 25)), min_size=1, max_size=10)


@given(clip_lists, clip_lists, st.booleans())
def test_speakers_are_the_chains_of_ids_and_audio(first, second, unrelated):
    listings = [Listing(pd.DataFrame(rows, columns=["speaker", SOUND]), ("csv",)) for rows in (first, second)]
    numbers = np.concatenate(number_speakers(*listings, unrelated_ids=unrelated))
    clips = [(side, name, sound) for side, rows in enumerate((first, second)) for name, sound in rows]
    same = np.array(
        [[a[2] == b[2] or (a[1] == b[1] and (a[0] == b[0] or not unrelated)) for b in clips] for a in clips]
    )
    for _ in clips:
        same = same @ same
    assert ((numbers[:, None] == numbers) == same).all()


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("csv: 0001", "kaldi: 1", True),
        ("csv: 12.0", "kaldi: 12", True),
        ("kaldi: s3", "kaldi: s3-reverb", True),
        ("csv: Anna", "csv: ANNA", True),
        ("timit: mabc0", "csv: MABC0", True),
        ("timit: mabc0", "csv: timit/mabc0", True),
        ("timit+vctk: vctk/p225", "vctk: p225", True),
        ("timit+vctk: vctk/p225", "kaldi: p225", True),
        ("timit: mabc0", "demo: mabc0", False),
        ("csv: north/1", "csv: south/1", False),
        ("csv: 10", "csv: 1", False),
    ],
)
def test_equal_ids_of_two_corpora(first, second, is_same):
    listings = []
    for corpus, name in (each.split(": ") for each in (first, second)):
        clips = pd.DataFrame({"speaker": [name], "source": name.partition("/")[0]})
        listings.append(Listing(clips, tuple(corpus.split("+"))))
    assert np.equal(*number_speakers(*listings, unrelated_ids=False)).item() == is_same
    for own, other in (listings, listings[::-1]):
        heard = HeardClips.of(Listing(own.clips.assign(split="train"), own.readers))
        assert heard.has_speakers_of(other, unrelated_ids=False).item() == is_same


@given(clip_lists, clip_lists, clip_lists, st.booleans())
def test_what_a_model_stores_finds_the_same_speakers_and_names_nobody(tmp_path_factory, first, then, other, unrelated):
    first, then, other = (
        Listing(
            pd.DataFrame([(f"name-{who}", n, "train") for who, n in rows], columns=["speaker", SOUND, "split"]),
            ("csv",),
        )
        for rows in (first, then, other)
    )
    HeardClips.of(then).after(HeardClips.of(first)).save(folder := tmp_path_factory.mktemp("model"))
    stored = HeardClips.load(folder)
    *own, others = number_speakers(first, then, other, unrelated_ids=unrelated)
    assert (stored.has_speakers_of(other, unrelated_ids=unrelated) == np.isin(others, np.concatenate(own))).all()
    assert "name-" not in stored.clips.to_csv()


def test_joined_corpora_never_train_on_an_id_that_either_holds_out(table, root, home):
    table.to_csv(root / "clips.csv", index=False)
    files = {"wav.scp": "path", "utt2spk": "speaker", "utt2gender": "gender", "utt2age": "age"}
    other = table.assign(path="other/" + table["path"], speaker=table["speaker"].to_numpy()[::-1], age="30")
    for name, column in files.items():
        (root / name).write_text("".join(f"u{row} {value}\n" for row, value in enumerate(other[column])))

    def sides(**options):
        request = CorpusRequest(name="csv+kaldi", data={"csv": root / "clips.csv", "kaldi": root}, **options)
        clips = load_corpus(request, home).clips
        return {split: set(speakers) for split, speakers in clips.groupby("split")["speaker"]}

    def shared_ids(sides):
        ids = [{name.partition("/")[2] for name in names} for names in sides.values()]
        return set().union(*(a & b for a, b in itertools.combinations(ids, 2)))

    careful, told = sides(), sides(unrelated_speaker_ids=True)
    assert shared_ids(told) and sum(map(len, told.values())) == 40
    assert not shared_ids(careful) and careful["test"] == told["test"]
