import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speaker_platform.corpora.labels import parse_age, parse_gender, parse_height
from speaker_platform.corpora.manifest import manifest, write_csv
from speaker_platform.corpora.tables import read_table
from speaker_platform.corpora.text import guard_formula, unguard_formula
from speaker_platform.errors import PlatformError

SAVES = {
    "semicolons.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "tabs.tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "table.parquet": lambda table, path: table.to_parquet(path),
    "titled.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=3, startcol=1),
    "titled.csv": lambda table, path: path.write_text("Voices, 2024\n\n" + table.to_csv(index=False) + ",,,\n"),
    "synonyms.csv": lambda table, path: table.set_axis([" File", "Speaker ID", "AGE", "Sex"], axis=1).to_csv(path),
    "capitals.csv": lambda table, path: table.assign(gender=table["gender"].str[0].str.upper()).to_csv(path),
    "windows.csv": lambda table, path: table.assign(path=table["path"].str.replace("/", "\\")).to_csv(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_resaved_tables_give_the_same_clips(table, load_table, load, root, name):
    table["age"] = table["age"].astype(float) + 0.5
    expected = load_table(table).clips
    SAVES[name](table, root / name)
    pd.testing.assert_frame_equal(load("csv", root / name).clips, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "It is empty"),
        (b"clip,speaker\na.wav,x\n", "no column named path.*clip, speaker"),
        (b"path,speaker\n", "no usable clips"),
        (b"path,age\na.wav,3\n", "no speaker column.*--each-row-is-a-speaker"),
        (b"path,speaker,age,Age\na.wav,x,1,2\n", "more than one column is named age"),
        (b"path,speaker,age\na.wav,x,23,5\n", "line 2: the row has more cells"),
        (b'path,speaker,age\na.wav,"x,23\nb.wav,y,24\n', "line 2: a quote is opened"),
        (b"path,speaker,split\na.wav,x,train\nb.wav,y,holdout\n", "line 3: the split 'holdout'"),
        (b"path,speaker\na.wav,Jos\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_file_and_the_cause(load, root, content, message):
    (root / "clips.csv").write_bytes(content)
    with pytest.raises(PlatformError, match=f"{root}.*{message}"):
        load("csv", root)


@pytest.mark.parametrize("name", ["clips.xlsx", "clips.parquet"])
def test_a_damaged_binary_table(load, root, name):
    (root / name).write_text("path,speaker\n")
    with pytest.raises(PlatformError, match="cannot be read as"):
        load("csv", root)


def test_tables_named_for_their_splits_are_one_corpus(table, load, root):
    table[:45].to_csv(root / "train.csv")
    table[45:].to_csv(root / "test.csv")
    assert len(load("csv", root).supplied_test_speakers) == 5
    table.to_csv(root / "other.csv")
    with pytest.raises(PlatformError, match="several tables"):
        load("csv", root)


def test_each_row_may_be_declared_a_speaker(table, load_table):
    assert load_table(table.drop(columns="speaker"), each_row_is_a_speaker=True).clips["speaker"].nunique() == 60


def test_faulty_rows_are_left_out_and_impossible_labels_masked(table, load_table):
    table = pd.concat([table, table[:1], table[1:2].assign(age="50")], ignore_index=True)
    table.loc[3, "speaker"], table.loc[4, "speaker"], table.loc[6, "age"], table.loc[7, "gender"] = "", "S1", "999", "x"
    table.loc[8, "age"] = "n/a"
    corpus = load_table(table)
    assert corpus.left_out["reason"].value_counts().to_dict() == {
        "listed twice with different labels": 2,
        "listed twice": 1,
        "no speaker": 1,
    }
    assert corpus.masked.drop(columns="place").to_numpy().tolist() == [
        ["2/1.wav", "age", "999"],
        ["2/2.wav", "gender", "x"],
    ]
    assert corpus.labels.isna().sum().to_dict() == {"age": 2, "gender": 1}
    assert corpus.clips["speaker"].nunique() == 20


def test_the_manifest_keeps_text_as_text_and_reads_back(table, load_table, load, root):
    table["note"] = ["=1+1", "'=1+1", "-5", '@a,\n"b"', "+44 20", "'plain"] * 10
    table["speaker"] = "-" + table["speaker"]
    corpus = load_table(table)
    write_csv(manifest(corpus), root / "out.csv")
    cells = pd.read_csv(root / "out.csv", dtype=str)
    assert set(cells["note"]) == {"'=1+1", "-5", '\'@a,\n"b"', "'+44 20", "'plain"}
    pd.testing.assert_frame_equal(load("csv", root / "out.csv").clips, corpus.clips)


@given(st.text("'=+-@\t1a", max_size=5))
def test_guarding_a_formula_can_be_undone(text):
    assert unguard_formula(guard_formula(text)) == text
    assert not guard_formula(text).startswith(("=", "+", "@", "\t"))


@given(
    st.lists(st.tuples(*[st.text("aé1,;|\"' ", min_size=1).map(lambda cell: f"<{cell}")] * 2)), st.sampled_from(",;\t|")
)
def test_any_cells_survive_any_separator(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    pd.DataFrame(rows, columns=["Path", "Speaker"]).to_csv(path, index=False, sep=separator)
    table = read_table(path, ["path", "speaker"])
    assert table[["path", "speaker"]].to_numpy().tolist() == [[a.strip(), b.strip()] for a, b in rows]


@given(st.text() | st.floats().map(str))
def test_parsers_give_a_possible_value_or_none(text):
    assert parse_age(text) is None or 0 < parse_age(text) <= 120
    assert parse_height(text) is None or 60 <= parse_height(text) <= 275
    assert parse_gender(text) in (
        None,
        "female",
        "male",
        "child",
        "non-binary",
        "other",
        "intersex",
        "transgender",
        "diverse",
    )


@pytest.mark.parametrize(
    ("text", "cm"), [("5'7\"", 170.18), ("5'07\"", 170.18), ("5'11", 180.34), ("170,5 cm", 170.5), ("1.75", None)]
)
def test_heights(text, cm):
    assert parse_height(text) == cm
