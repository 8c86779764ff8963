"""The traps particular to each corpus."""

import shutil

import pytest

from corpora import layouts
from corpora.layouts import write_audio, write_lines
from speaker_platform.errors import PlatformError


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("spelling", ["03/14/1986  03/13/2065", "1986-03-14  1965-03-13", "14-Mar-86  13-Mar-65"])
def test_timit_dates_in_other_spellings(load, root, spelling):
    layouts.timit_nltk(root)
    edit(root / "spkrinfo.txt", "03/14/86  03/13/65", spelling)
    assert load("timit", root).clips.set_index("utterance").loc["mmaa0_sx1", ["age", "height_cm"]].tolist() == [
        21,
        170.18,
    ]


def test_timit_unknown_birth_is_missing_and_impossible_birth_is_listed(load, root):
    layouts.timit_nltk(root)
    edit(root / "spkrinfo.txt", "03/13/65", "??/??/??")
    edit(root / "spkrinfo.txt", "03/13/64", "02/31/64")
    corpus = load("timit", root)
    assert set(corpus.clips["speaker"][corpus.clips["age"].isna()]) == {"mmaa0", "fmab0"}
    assert corpus.masked["utterance"].str.startswith("fmab0").tolist() == [True] * 3


def test_timit_finds_speaker_info_beside_kaggles_data_folder_and_does_without(load, root):
    layouts.timit_kaggle(root)
    assert "age" in load("timit", root / "data").tasks
    (root / "SPKRINFO.TXT").unlink()
    corpus = load("timit", root)
    assert corpus.tasks == ("gender", "accent")
    assert "no SPKRINFO.TXT" in corpus.notes[0]


def test_commonvoice_trains_on_validated_less_held_out_speakers(load, root):
    layouts.commonvoice_old(root)
    write_lines(root / "test.tsv", (root / "test.tsv").read_text().splitlines()[:-1])
    corpus = load("commonvoice", root)
    assert corpus.left_out["utterance"].tolist() == ["clip_19_3"]
    assert corpus.tasks == ("age_group", "gender", "accent")
    with pytest.raises(PlatformError, match="only age_group"):
        load("commonvoice", root, ["age"])


def test_commonvoice_accents_are_one_vocabulary_and_locales_are_not_mixed(load, root):
    layouts.commonvoice_old(root / "old")
    layouts.commonvoice_new(root / "new")
    for release in ("old", "new"):
        assert load("commonvoice", root / release).classes["accent"] == ("south asia", "united states")
    shutil.copytree(root / "old", root / "other")
    with pytest.raises(PlatformError, match="several locales"):
        load("commonvoice", root)


def test_commonvoice_leaves_out_a_shifted_row_and_masks_an_unknown_age(load, root):
    layouts.commonvoice_old(root)
    edit(root / "validated.tsv", 'clip_0_1\t"An open', 'clip_0_1\t"An\topen')
    edit(root / "validated.tsv", 'clip_0_2\t"An open quote\ttwenties', "clip_0_2\t\tancient")
    corpus = load("commonvoice", root)
    assert corpus.left_out["utterance"].tolist() == ["clip_0_1"]
    assert corpus.masked["value"].tolist() == ["ancient"]


def test_commonvoice_2017_has_no_speakers(load, root):
    for part, takes in [("train", layouts.TAKES[:45]), ("test", layouts.TAKES[45:])]:
        rows = [f'cv-valid-{part}/{p.number}-{take}.mp3,"a, b",{p.decade},{p.gender},us' for p, take in takes]
        write_lines(root / f"cv-valid-{part}.csv", ["filename,text,age,gender,accent", *rows])
    write_audio(root / "cv-valid-test/cv-valid-test/15-1.mp3")
    with pytest.raises(PlatformError, match="--each-row-is-a-speaker"):
        load("commonvoice", root)
    tested = load("commonvoice", root, each_row_is_a_speaker=True).clips.query("split == 'test'")
    assert (len(tested), tested["path"].iloc[0]) == (15, f"{root}/cv-valid-test/cv-valid-test/15-1.mp3")


def test_commonvoice_spontaneous_speech(load, root):
    rows = [f"c{p.number}\t{p.number}-{n}.mp3\t{p.gender}\t{'test' if p.is_test else ''}" for p, n in layouts.TAKES]
    write_lines(root / "ss-corpus-en.tsv", ["client_id\taudio_file\tgender\tsplit", *rows])
    corpus = load("commonvoice", root)
    assert corpus.clips["path"][0] == f"{root}/audios/0-1.mp3"
    assert corpus.supplied_test_speakers == {"c4", "c9", "c14", "c19"}


def test_voxceleb_identification_keeps_a_video_on_one_side(load, root):
    layouts.voxceleb1_new(root)
    for file in list(root.rglob("00001.wav")):
        shutil.copy(file, file.with_name("00002.wav"))
    (root / "final_dataframe_extended.csv").unlink()
    assert load("voxceleb1", root).tasks == ("gender",)
    clips = load("voxceleb1", root, ["speaker"]).clips
    assert (clips.groupby(["speaker", "video"])["split"].nunique() == 1).all()
    assert (clips.groupby("speaker")["split"].nunique() == 3).all()


def test_vctk_uses_one_microphone_and_names_unlisted_speakers(load, root):
    layouts.vctk_092(root)
    write_audio(root / "wav48_silence_trimmed/s5/s5_001_mic1.flac")
    first, second = load("vctk", root), load("vctk", root, vctk_mic=2)
    assert first.clips["path"].str.endswith("mic1.flac").sum() == len(first.clips) == 61
    assert second.clips["path"].str.endswith("mic2.flac").sum() == len(second.clips) == 60
    assert "(s5)" in first.notes[0]
    assert first.classes["accent"] == ("new zealand", "united states")


def test_nisp_still_packed_says_how_to_unpack(load, root):
    layouts.nisp(root)
    assert load("nisp", root, ["accent"]).classes["accent"] == ("hindi", "malayalam")
    shutil.rmtree(root / "Hindi_master")
    write_lines(root / "Hindi_master/Hindi/RECS.tar.gz.aa", [])
    with pytest.raises(PlatformError, match="gunzip"):
        load("nisp", root)


def test_kaldi_pipes_run_only_on_request(load, root):
    layouts.kaldi(root)
    witness = root / "ran"
    edit(root / "train/wav.scp", "WAVE/00000.wav", f"touch {witness}; cat {root}/WAVE/00000.wav |")
    edit(root / "train/wav.scp", "WAVE/00001.wav", "/opt/kaldi/sph2pipe -f wav -p -c 1 WAVE/00001.wav |")
    edit(root / "train/wav.scp", "WAVE/00002.wav", "sox WAVE/00002.wav -t wav - speed 0.9 |")
    edit(root / "train/wav.scp", "WAVE/00010.wav", "all.ark:123")
    corpus = load("kaldi", root)
    assert not witness.exists()
    assert sorted(corpus.left_out["utterance"]) == ["00000", "00002", "00010"]
    assert corpus.clips.loc[0, ["path", "channel"]].tolist() == [f"{root}/WAVE/00001.wav", 0]

    output = load("kaldi", root, run_pipes=True).clips["path"][0]
    assert witness.exists()
    assert (root / output).read_bytes() == (root / "WAVE/00000.wav").read_bytes()


def test_kaldi_stops_when_most_entries_cannot_be_used(load, root):
    layouts.kaldi(root)
    edit(root / "train/wav.scp", ".wav", ".wav |")
    with pytest.raises(PlatformError, match=r"only 12 clips can be used.*--run-pipes"):
        load("kaldi", root)


def test_kaldi_utterances_posing_as_speakers_are_refused(load, root):
    layouts.kaldi(root)
    names = [line.split()[0] for line in (root / "train/utt2spk").read_text().splitlines()]
    write_lines(root / "train/utt2spk", [f"{name} {name}" for name in names])
    with pytest.raises(PlatformError, match=r"to itself.*--each-row-is-a-speaker"):
        load("kaldi", root)


def test_kaldi_single_directory_is_split_afresh_and_named_after_its_folder(load, root):
    layouts.kaldi(root)
    write_lines(root / "train/utt2age", ["00000 77"])
    corpus = load("kaldi", root / "train")
    assert (corpus.name, corpus.clips["split"].nunique()) == ("train", 3)
    assert corpus.clips["age"][:2].tolist() == [77, 21]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [("spk2age", "0001 22", "1 22", "leading zeros"), ("spk2age", "0001 22", "0000 22", "lines 1 and 2")],
)
def test_kaldi_damaged_labels_name_the_cause(load, root, file, old, new, message):
    layouts.kaldi(root)
    edit(root / "train" / file, old, new)
    with pytest.raises(PlatformError, match=message):
        load("kaldi", root)


def add_copies(directory, name, speaker, entry=lambda path: f"copy/{path}", utt2uniq=True):
    """A copy of every utterance, as Kaldi's augmenting scripts list them."""
    files = {"wav.scp": entry, "utt2spk": speaker}
    for file, change in files.items():
        pairs = [line.split() for line in (directory / file).read_text().splitlines()]
        write_lines(directory / file, [*map(" ".join, pairs), *(f"{name(key)} {change(each)}" for key, each in pairs)])
    if utt2uniq:
        write_lines(directory / "utt2uniq", [f"{each} {key}" for key, _ in pairs for each in (key, name(key))])


@pytest.mark.parametrize(("mark", "utt2uniq"), [("sp0.9-", True), ("sp0.9-", False), ("aug7_", True)])
def test_kaldi_altered_copies_belong_to_their_originals_speaker(load, root, mark, utt2uniq):
    layouts.kaldi(root)
    originals = load("kaldi", root / "train").clips
    add_copies(root / "train", lambda name: mark + name, lambda name: mark + name, utt2uniq=utt2uniq)
    clips = load("kaldi", root / "train").clips
    columns = ["speaker", "split", "gender"]
    assert clips[columns].value_counts().to_dict() == (2 * originals[columns].value_counts()).to_dict()
    assert set(clips["copy_of"]) == set(originals["utterance"])


def test_kaldi_copies_that_are_pipes_do_not_count_as_faults(load, root):
    layouts.kaldi(root)
    add_copies(root / "train", "sp1.1-{}".format, "sp1.1-{}".format, "sox {} -t wav - speed 1.1 |".format)
    corpus = load("kaldi", root)
    assert (len(corpus.clips), len(corpus.left_out)) == (60, 48)


def test_kaldi_bad_rows_are_named_by_file_line_and_value(load, root):
    layouts.kaldi_segments(root)
    edit(root / "train/segments", "00011 0001 0.2 0.4 A", "00011 0001 0.5 0.2")
    edit(root / "train/segments", "00012 0001", "00012 lost")
    edit(root / "train/spk2age", "0002 23", "0002 230")
    corpus = load("kaldi", root)
    assert corpus.left_out[["place", "value"]].to_numpy().tolist() == [
        [f"{root}/train/segments, line 5", "start 0.5, end 0.2"],
        [f"{root}/train/segments, line 6", "lost"],
    ]
    assert any(f"{root}/train/spk2age, line 3: 230" in note for note in corpus.notes)
