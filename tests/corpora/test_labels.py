"""Speakers' IDs, genders, age groups, codes and tables of speakers."""

import json

import pandas as pd
import pytest

from corpora import layouts
from corpora.layouts import PEOPLE, write_lines
from speaker_platform.corpora.age_groups import parse_age_group
from speaker_platform.corpora.loading import load_corpus, load_test_corpus
from speaker_platform.corpora.request import CorpusRequest, pattern_expression
from speaker_platform.errors import PlatformError


def coded(table, male, female):
    return table.assign(gender=table["gender"].map({"male": male, "female": female}))


def genders(corpus):
    """Of the first man and the first woman."""
    return corpus.clips.groupby("speaker")["gender"].first()[["s0", "s1"]].fillna("masked").tolist()


def test_no_name_is_a_missing_value(table, load_table):
    names = ["NA", "None", "Nan", "null", "Unknown", "007", "7", "1e3", "1.10", "1.1"]
    corpus = load_table(table.assign(speaker=table["speaker"].replace({f"s{n}": s for n, s in enumerate(names)})))
    assert corpus.left_out.empty
    assert set(names) < set(corpus.clips["speaker"])


def test_perturbed_copies_in_a_table_are_their_originals_speaker(table, load_table):
    marked = [f"sp0.9-{table['speaker'][0]}", "s0_sp1.1", "rev1-s1", "rev1-nobody"]
    copies = table[:4].assign(speaker=marked, path=list("abcd"))
    speakers = load_table(pd.concat([table, copies])).clips.set_index("utterance")["speaker"]
    assert speakers[list("abcd")].tolist() == ["s0", "s0", "s1", "rev1-nobody"]


@pytest.mark.parametrize(
    ("male", "female", "expected"),
    [
        ("M", "F", ["male", "female"]),
        ("m", "w", ["male", "female"]),
        ("Ｍ", "Ｆｅｍａｌｅ", ["male", "female"]),  # noqa: RUF001
        ("Hombre", "Mujer", ["male", "female"]),
        ("H", "M", ["masked", "masked"]),
        ("V", "M", ["masked", "masked"]),
        ("hombre", "M", ["male", "masked"]),
        ("M", "M", ["masked", "masked"]),
        ("F", "N", ["masked", "masked"]),
        ("0", "1", ["masked", "masked"]),
        ("Child", "f", ["child", "female"]),
    ],
)
def test_a_letter_is_read_only_where_its_company_settles_it(table, load_table, male, female, expected):
    assert genders(load_table(coded(table, male, female))) == expected


def test_codes_are_mapped_and_a_half_mapped_column_is_not_guessed(table, load_table):
    with pytest.raises(PlatformError, match="--map gender=0:male,1:female"):
        load_table(coded(table, "0.0", "1.0"), ["gender"])
    mapped = load_table(coded(table, "0.0", "1.0"), map={"gender": {"0": "male", "1": "f"}})
    assert genders(mapped) == ["male", "female"]
    assert genders(load_table(coded(table, "H", "M"), map={"gender": {"h": "m", "m": "f"}})) == ["male", "female"]
    assert genders(load_table(coded(table, "H", "M"), map={"gender": {"h": "male"}})) == ["male", "masked"]
    with pytest.raises(PlatformError, match="no possible gender"):
        load_table(table, map={"gender": {"0": "mael"}})
    folds = table.assign(split=["1"] * 45 + ["2"] * 15)
    assert len(load_table(folds, map={"split": {"1": "train", "2": "test"}}).supplied_test_speakers) == 5


def test_blanks_are_filled_only_where_a_speakers_clips_agree(table, load_table):
    table["accent"] = ["north", "north", ""] * 10 + ["south"] * 30
    table.loc[[2, 5, 8, 11], ["gender", "age"]] = ""
    table.loc[4, "gender"], table.loc[8, "gender"] = "male", "prefer not to say"
    table.loc[9:11, "speaker"] = "unknown"
    clips = load_table(table).clips.set_index("utterance").loc[["0/3.wav", "1/3.wav", "2/3.wav", "3/3.wav"]]
    assert clips["gender"].fillna("").tolist() == ["male", "", "", ""]
    assert clips["accent"].fillna("").tolist() == ["north", "north", "north", ""]
    assert clips["age"].isna().all()


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("twenties", ["20-29", "20s", "20's", "20 \u2013 29 years", "20 to 29", "[20, 30)", "20代", "Twenties"]),
        ("18 to 24", ["18-24", "(17, 24]", "18_24"]),
        ("60 and over", ["60+", ">=60", "over 59", "60 or older"]),
        ("under 18", ["<18", "0-17", "<= 17"]),
        ("1990s", ["1990s"]),
        ("29-20", ["29-20"]),
    ],
)
def test_spellings_of_an_age_group(name, spellings):
    assert set(map(parse_age_group, spellings)) == {name}


def test_ranges_in_the_age_column_are_groups_and_a_mixture_says_what_was_used(table, load_table):
    ranges = table["age"].map(lambda age: "18-29" if int(age) < 30 else "30+")
    assert load_table(table.assign(age=ranges)).classes["age_group"] == ("18 to 29", "30 and over")

    mostly_groups = load_table(table.assign(age=ranges.mask(table.index % 3 == 0, table["age"])))
    assert mostly_groups.tasks == ("age_group", "gender")
    assert mostly_groups.labels["age_group"].value_counts().to_dict() == {"30 and over": 33, "18 to 29": 27}
    assert any("20 clips, and only a group for 40. The task age_group uses both" in n for n in mostly_groups.notes)

    mostly_exact = load_table(table.assign(age=ranges.where(table.index % 3 == 0, table["age"])))
    assert mostly_exact.labels["age"].count() == 40
    assert any("The task age uses only the exact ages" in note for note in mostly_exact.notes)


def test_a_stray_group_among_exact_ages_leaves_the_decades(table, load_table):
    corpus = load_table(table.assign(age=table["age"].mask(table.index == 0, "60+")), ["age_group"])
    assert corpus.labels["age_group"].value_counts().to_dict() == {"thirties": 30, "twenties": 26, "forties": 3}
    assert any("the age groups are decades" in note for note in corpus.notes)
    assert any("1 clip fits none of --age-groups and is masked (60 and over)" in note for note in corpus.notes)


def test_an_exact_age_outside_the_corpus_s_own_groups_is_counted(table, load_table):
    ages = table["age"].map(lambda age: "18-29" if int(age) < 30 else "30-39" if int(age) < 40 else age)
    assert any("The exact age of 3 clips falls in no" in note for note in load_table(table.assign(age=ages)).notes)


def test_a_model_is_tested_with_its_own_spelling_of_the_groups(table, root, home):
    table.to_csv(root / "clips.csv")
    request = CorpusRequest(name="csv", data={"csv": root})
    corpus = load_test_corpus(request, home, ["age_group"], {"age_group": ("20-29", "30-39")})
    assert set(corpus.clips["age_group"]) == {"20-29", "30-39", "forties"}


def crema_d(path):
    write_lines(path, ['"ActorID","Age","Sex"', *(f'{p.number:02},{p.age},"{p.gender.title()}"' for p in PEOPLE)])


def librispeech(path):
    rows = [f"{p.number:02}   | {p.sex.upper()} | train-clean-100 | 25.03 | |CBW|Simon" for p in PEOPLE]
    write_lines(path, [";   reader_id: the ID of the reader", ";", ";ID  |SEX| SUBSET |MINUTES| NAME", *rows])


def audiomnist(path):
    path.write_text(json.dumps({f"{p.number:02}": {"age": p.age, "gender": p.gender} for p in PEOPLE}, indent=4))


def without_leading_zeros(path):
    write_lines(path, ["People", "", "Speaker;Gender", *(f"{p.number};{p.sex}" for p in PEOPLE)])


@pytest.mark.parametrize("write", [crema_d, librispeech, audiomnist, without_leading_zeros])
def test_a_folder_and_a_table_of_speakers_need_no_table_of_clips(load, root, write):
    for person in PEOPLE:
        write_lines(root / f"wav/7_{person.number:02}_take.wav", [])
    write_lines(root / "other/noise.wav", [])
    write_lines(root / "sentences.csv", ["filename,text", "7_00_take,seven"])
    write(root / "speakers.txt")
    corpus = load("csv", root, speakers={"csv": root / "speakers.txt"}, path_pattern="{digit}_{speaker}_*")
    assert corpus.clips.set_index("speaker")["gender"].to_dict() == {f"{p.number:02}": p.gender for p in PEOPLE}
    assert set(corpus.clips["digit"]) == {"7"}
    assert corpus.left_out["path"].tolist() == [f"{root}/other/noise.wav"]


@pytest.mark.parametrize(
    ("pattern", "speaker"),
    [
        ("{speaker}/*/*", "19"),
        ("{speaker}-*.FLAC", "19"),
        ("{speaker}/*/{speaker}-*", "19"),
        ("train/**/{speaker}/*", "198"),
        ("train/**/{speaker}/*/*", "19"),
        ("{speaker}", "19-198-0001"),
        ("{speaker}_*", None),
    ],
)
def test_path_patterns(pattern, speaker):
    match = pattern_expression(pattern).search("train/19/198/19-198-0001.flac")
    assert (match and match["speaker"]) == speaker


def test_a_folder_per_class_gives_labels_with_no_table_at_all(load, root):
    for person in PEOPLE:
        write_lines(root / f"{'test' if person.is_test else 'train'}/{person.gender}/s{person.number}/1.wav", [])
    write_lines(root / "stray.wav", [])
    corpus = load("csv", root, path_pattern="{Sex}/{speaker}/*")
    assert genders(corpus) == ["male", "female"]
    assert corpus.supplied_test_speakers == {"s4", "s9", "s14", "s19"}


def test_a_table_of_speakers_fills_what_clips_lack_and_its_bad_rows_are_named(table, load_table, root):
    people = [f"S{p.number},{999 if p.number == 1 else 50},{p.gender}" for p in PEOPLE[:-1]]
    write_lines(root / "people.csv", ["id,age,sex", *people])
    table.loc[3:, "age"] = ""
    options = {"speakers": {"csv": root / "people.csv"}}
    corpus = load_table(table.drop(columns="gender"), **options)
    assert corpus.clips.groupby("speaker")["age"].first()[["s0", "s2"]].tolist() == [21, 50]
    assert set(corpus.masked["place"]) == {f"{root}/people.csv, line 3"}
    assert any("no row for 1 speaker with audio (s19)" in note for note in corpus.notes)
    write_lines(root / "people.csv", ["id,age,sex", *people, "s0,51,male"])
    with pytest.raises(PlatformError, match=r"people.csv, lines 2 and 21: 's0' is listed twice"):
        load_table(table, **options)
    write_lines(root / "people.csv", ["id,age", "anna,30"])
    with pytest.raises(PlatformError, match="lists none of the speakers"):
        load_table(table, **options)


def test_a_table_of_speakers_joins_any_corpus(load, root, tmp_path):
    layouts.kaldi(root)
    write_lines(tmp_path / "heights.tsv", ["speaker\theight", *(f"{p.number:04}\t{150 + p.age}" for p in PEOPLE)])
    clips = load("kaldi", root, speakers={"kaldi": tmp_path / "heights.tsv"}).clips
    assert (clips["height_cm"] == 150 + clips["age"]).all()


def test_in_a_combination_a_map_leaves_the_other_corpus_alone(table, root, home):
    layouts.kaldi(root / "kaldi")
    layouts.timit_nltk(root / "timit")
    coded(table, "H", "M").to_csv(root / "csv.csv")
    spanish = {"h": "male", "m": "female"}

    def men(other, key):
        data = {other: root / other, "csv": root / "csv.csv"}
        clips = load_corpus(CorpusRequest(name=f"{other}+csv", data=data, map={key: spanish}), home).clips
        return (clips["gender"] == "male").groupby(clips["source"]).sum().tolist()

    assert men("timit", "gender") == men("kaldi", "csv:gender") == [30, 30]
    with pytest.raises(PlatformError, match="--map kaldi:gender="):
        men("kaldi", "gender")
