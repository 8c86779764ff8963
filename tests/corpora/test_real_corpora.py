"""Real samples and real label files, read with their published counts."""

import shutil

import pandas as pd
import pytest

from corpora.forms import FORMS, described
from corpora.layouts import write_audio
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.home import Home
from speaker_platform.preparation.cache import check_audio


@pytest.fixture
def metadata(shared_data, root):
    def copy(name):
        for file in (shared_data / "metadata" / name).iterdir():
            shutil.copyfile(file, root / file.name)

    return copy


def speakers_of(corpus):
    return corpus.clips.groupby("speaker").first()


@pytest.mark.parametrize(
    ("name", "folder", "clips", "speakers", "tasks"),
    [
        ("timit", "timit-sample", 160, 16, ("age", "gender", "accent")),
        ("kaldi", "speechocean762", 5000, 250, ("age", "gender")),
        ("gmu", "accent-archive", 581, 581, ("age", "gender", "accent")),
        ("commonvoice", "common-voice-sample", 170, 88, ("age_group", "gender", "accent")),
    ],
)
def test_samples(shared_data, load, home, name, folder, clips, speakers, tasks):
    corpus = load(name, shared_data / folder)
    assert (len(corpus.clips), len(speakers_of(corpus)), corpus.tasks) == (clips, speakers, tasks)
    assert corpus.unseen_speakers
    assert not corpus.synthetic
    assert corpus.masked.empty
    assert (check_audio(corpus.clips[:160], home)["problem"] == "").all()


def test_nisp(metadata, load, root, home):
    metadata("nisp")
    for line in (root / "total_spkrinfo.list").read_text().splitlines()[1:]:
        write_audio(root / f"RECS/{line[:8]}_Eng_{line[9].lower()}_0000.wav")
    corpus = load("nisp", root)
    speakers = speakers_of(keep_usable(corpus, check_audio(corpus.clips, home)))
    assert speakers["gender"].value_counts().to_dict() == {"male": 219, "female": 126}
    assert (speakers["split"] == "test").value_counts().to_dict() == {False: 210, True: 135}
    assert (speakers["age"].min(), speakers["age"].max(), speakers["height_cm"].count()) == (17.98, 47.53, 345)
    assert speakers["accent"].value_counts()["malayalam"] == 62
    assert load("nisp", root, ["waist_size"]).labels["waist_size"].isna().sum() == 87


def test_vctk(metadata, load, root):
    metadata("vctk")
    for line in (root / "speaker-info.txt").read_text().splitlines()[1:]:
        write_audio(root / f"wav48/p{line[:3]}/p{line[:3]}_001.wav")
    speakers = speakers_of(load("vctk", root))
    assert (len(speakers), speakers["age"].min(), speakers["age"].max()) == (109, 18, 38)
    assert speakers["accent"].value_counts()[["england", "australia", "new zealand"]].tolist() == [33, 2, 1]


def test_voxceleb1(metadata, load, root):
    metadata("voxceleb1")
    for number in range(10001, 11252):
        write_audio(root / f"wav/id{number}/video/00001.wav")
    speakers = speakers_of(load("voxceleb1", root))
    assert (speakers["split"] == "test").value_counts().to_dict() == {False: 1211, True: 40}
    assert ((speakers["nationality"] == "USA").sum(), speakers["gender"].count()) == (799, 1251)


def test_commonvoice_new_schema(metadata, load, root):
    metadata("common-voice-en")
    clips = load("commonvoice", root).clips
    assert (len(clips), set(clips["gender"].dropna())) == (250, {"female", "male", "non-binary", "transgender"})


def test_commonvoice_old_schema(metadata, load, root):
    metadata("common-voice-tr-old")
    corpus = load("commonvoice", root)
    assert corpus.clips["split"].value_counts().to_dict() == {"train": 1790, "validation": 1611, "test": 1610}
    assert corpus.clips["path"].str.endswith(".mp3").all()
    assert corpus.unseen_speakers


def test_the_whole_accent_archive_table(shared_data, load, root):
    shutil.copyfile(shared_data / "accent-archive/speakers_all.csv", root / "speakers_all.csv")
    rows = pd.read_csv(root / "speakers_all.csv")
    for name in rows["filename"][~rows["file_missing?"]].dropna():
        write_audio(root / f"recordings/{name}.mp3")
    corpus = load("gmu", root)
    assert len(corpus.clips) + len(corpus.left_out) == len(rows)
    assert sorted(corpus.left_out["reason"].value_counts()) == [4, rows["file_missing?"].sum()]
    assert set(corpus.clips["gender"]) == {"female", "male"}
    assert (corpus.clips["accent"] == "english").sum() == 579


@pytest.fixture(scope="module")
def speechocean(shared_data, tmp_path_factory):
    """The training set as Kaldi lists it, and as rows for `forms` in which the drawn test speakers are supplied."""
    home = Home(tmp_path_factory.mktemp("home"))
    clips = load_corpus(CorpusRequest(name="kaldi", data={"kaldi": shared_data / "speechocean762/train"}), home).clips
    rows = clips[["path", "speaker", "age", "gender"]].assign(
        id=clips["utterance"],
        seconds=check_audio(clips, home)["seconds"].astype(float),
        rate=16000,
        split=clips["split"].replace("validation", "train"),
    )
    return clips, rows, home


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_speechocean762_gives_the_same_corpus_in_every_form(speechocean, form, load, root):
    kaldi, rows, home = speechocean
    data, options = form(root, rows)
    supplied, drawn = (load("csv", data, split=split, **options).clips for split in ("auto", "speaker"))
    assert len(drawn) == 2500
    pd.testing.assert_frame_equal(described(drawn), described(kaldi))
    assert set(supplied["speaker"][supplied["split"] == "test"]) == set(rows["speaker"][rows["split"] == "test"])
    # Where a form has bounds, in whatever unit, they cover the whole of each clip.
    if drawn["end"].notna().any():
        assert sorted(drawn["end"]) == pytest.approx(sorted(rows["seconds"]), abs=1e-4)
    assert (check_audio(drawn[::25], home)["problem"] == "").all()
