"""What every reader must do, in every layout."""

import shutil

import pandas as pd
import pytest

from corpora.layouts import CLIPS, LAYOUTS, PEOPLE, reader_of
from speaker_platform.corpora.corpus import COLUMNS, SPLITS
from speaker_platform.corpora.manifest import manifest, write_csv
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError
from speaker_platform.preparation.cache import check_audio


@pytest.fixture(scope="module", params=LAYOUTS, ids=lambda layout: layout.__name__)
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    request.param(folder)
    return reader_of(request.param), folder


def test_every_reader_has_a_layout():
    assert {reader_of(layout) for layout in LAYOUTS} == READERS.keys() - {"demo"}


def test_every_clip_is_read_once_with_its_own_labels(written, load):
    name, folder = written
    clips = load(name, folder).clips
    assert tuple(clips.columns[: len(COLUMNS)]) == COLUMNS
    assert clips.index.equals(pd.RangeIndex(len(PEOPLE) * (1 if name == "gmu" else CLIPS)))
    assert clips["utterance"].is_unique
    assert clips["path"].str.startswith(str(folder)).all()
    speakers = clips.groupby("speaker").first()
    assert sorted(zip(speakers["age_group"], speakers["gender"], strict=True)) == sorted(
        (person.decade.replace("our", "or"), person.gender) for person in PEOPLE
    )
    if name != "commonvoice":
        assert dict(zip(speakers["age"].round(), speakers["gender"], strict=True)) == {p.age: p.gender for p in PEOPLE}


def test_speakers_stay_on_one_side_and_an_official_test_set_is_kept(written, load):
    name, folder = written
    corpus = load(name, folder)
    assert corpus.unseen_speakers
    assert (corpus.clips.groupby("speaker")["split"].nunique() == 1).all()
    assert len(corpus.tasks) >= 2
    assert (corpus.labels.groupby(corpus.clips["split"]).count().loc[list(SPLITS)] > 0).all(axis=None)
    tested = set(corpus.clips["speaker"][corpus.clips["split"] == "test"])
    assert len(tested) == 4
    assert corpus.supplied_test_speakers == (set() if name in ("vctk", "gmu", "csv") else tested)


def test_moving_nesting_and_stray_files_change_nothing(written, load, root):
    name, folder = written
    copy = shutil.copytree(folder, root / "download")
    shutil.copytree(folder, root / "__MACOSX")
    for file in [file for file in copy.rglob("*") if file.is_file()]:
        for stray in (f"._{file.name}", f"~${file.name}", f"{file.name}:Zone.Identifier", ".DS_Store", "Thumbs.db"):
            (file.parent / stray).write_bytes(b"\0\5\x16\7")
    moved, original = load(name, root), load(name, folder)
    pd.testing.assert_frame_equal(moved.clips.drop(columns="path"), original.clips.drop(columns="path"))
    assert len(moved.left_out) == len(original.left_out)


def test_label_files_resaved_on_windows_in_another_order_change_nothing(written, load, root):
    name, folder = written
    copy = shutil.copytree(folder, root / "copy")
    for file in copy.rglob("*"):
        if file.is_file() and not file.read_bytes().startswith(b"RIFF"):
            first, *rest = file.read_text().splitlines()
            file.write_text("\r\n".join([first, "", *reversed(rest), "", ""]), encoding="utf-8-sig")
    resaved, original = (load(name, each).clips.drop(columns="path") for each in (copy, folder))
    pd.testing.assert_frame_equal(resaved, original)


def test_all_audio_is_usable_and_the_manifest_reads_back(written, load, home, root):
    def checked(corpus):
        return keep_usable(corpus, check_audio(corpus.clips, home))

    corpus = load(*written)
    first = manifest(checked(corpus))
    assert len(first) == len(corpus.clips)
    assert (first["seconds"] == 0.2).all()
    write_csv(first, root / "first.csv")
    write_csv(manifest(checked(load("csv", root / "first.csv"))), root / "second.csv")
    assert (root / "second.csv").read_text() == (root / "first.csv").read_text()


@pytest.mark.parametrize("name", READERS)
def test_the_wrong_folder_is_named(name, load, root):
    (root / "notes.txt").write_text("not a corpus")
    with pytest.raises(PlatformError, match=str(root)):
        load(name, root)
