import argparse
import json

import pandas as pd
import pytest

from corpora import layouts
from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.main import main
from speaker_platform.corpora.request import CorpusRequest


@pytest.fixture
def run(home, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["corpus", *map(str, arguments)])
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def test_summary_manifest_and_exclusions(run, root):
    layouts.csv_table(root)
    (root / "audio/0/1.wav").write_bytes(b"")
    (root / "clips.csv").write_text((root / "clips.csv").read_text().replace("1/1.wav,s1,22", "1/1.wav,s1,-3"))
    summary = json.loads(run("csv", "--data", root, "--json", "--manifest", "all.csv", "--left-out", "out.csv"))
    assert (summary["corpus"], summary["clips"], summary["speakers"]) == ("voices", 59, 20)
    assert summary["hours"] == pytest.approx(59 * 0.2 / 3600, abs=1e-4)
    assert (summary["left_out"], summary["masked"]) == ({"empty file": 1}, {"age": 1})
    assert summary["labels"]["gender"]["imbalance"] == round(30 / 29, 2)
    assert (
        " ".join(pd.read_csv("all.csv")) == "utterance speaker split path seconds age age_group gender accent height_cm"
    )
    assert pd.read_csv("out.csv")["reason"].tolist() == ["empty file", "impossible age masked: -3"]
    assert pd.read_csv("out.csv")["place"].tolist() == [f"{root}/clips.csv, line {line}" for line in (2, 5)]
    assert "audio/0/1.wav" in run("csv")


def test_a_table_in_anybodys_words_is_read_with_options_that_a_search_can_store(run, root, table):
    table[["path", "speaker"]].set_axis(["Recording", "Talker Code"], axis=1).to_csv(root / "clips.csv")
    people = (
        table.drop_duplicates("speaker").assign(gender=["1", "2"] * 10).set_axis(["x", "id", "Years", "Sex"], axis=1)
    )
    people.to_csv(root / "people.csv")
    options = "csv --data voices --speakers voices/people.csv --map Sex=1:male --map gender=2.0:F --column age=years"
    arguments = [*options.split(), "--column", "path=Recording,speaker=talker code"]
    run(*arguments, "--skip-audio", "--manifest", "out.csv")
    written = pd.read_csv("out.csv").set_index("utterance").loc[table["path"], ["speaker", "age", "gender"]]
    assert written.to_numpy().tolist() == table.astype({"age": float})[["speaker", "age", "gender"]].to_numpy().tolist()

    parser = argparse.ArgumentParser()
    add_corpus_arguments(parser)
    request = corpus_request(parser.parse_args(arguments))
    assert CorpusRequest.model_validate(json.loads(json.dumps(request.model_dump(mode="json")))) == request
    # What is not typed again must not overrule what a resumed search has stored.
    assert corpus_request(parser.parse_args(["csv"])).model_fields_set == {"name", "data"}


def test_labels_cannot_drive_the_terminal(run, root, table):
    table.assign(accent=["[/red]", "\x1b[2j"] * 30).to_csv(root / "clips.csv")
    output = run("csv", "--data", root, "--skip-audio")
    assert "[/red]" in output
    assert "\x1b" not in output


def test_a_corpus_with_nothing_to_learn_can_still_be_shown(run, root, table):
    table[["path", "speaker"]].to_csv(root / "clips.csv")
    assert "Tasks: none" in run("csv", "--data", root, "--skip-audio")


def test_the_demo_is_called_synthetic(run):
    assert "synthetic" in run("demo", "--demo-speakers", 8, "--demo-clips", 1).splitlines()[0]


def test_the_path_is_the_one_given_else_the_last_read_else_under_data(run, root, tmp_path):
    def found(*arguments):
        return json.loads(run("timit", "--json", "--skip-audio", *arguments))["data"]["timit"]

    assert "catalog.ldc.upenn.edu" in run("timit")
    layouts.timit_nltk(root)
    layouts.timit_nltk(tmp_path / "data/timit")
    assert found() == str(tmp_path / "data/timit")
    assert found("--data", "timit=voices") == str(root)
    assert "no audio files" in run("timit", "--data", tmp_path / "home")
    assert found() == str(root)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("timmit", "Did you mean timit?"),
        ("timit --data absent", "does not exist"),
        ("timit+vctk --data voices", "--data timit=voices"),
        ("timit --data vctk=voices", "not part of timit"),
        ("timit --split-seed -1", "--split-seed"),
        ("timit --age-groups 30,18", "--age-groups: the edges must rise"),
        ("csv --data voices --speakers absent.csv", "absent.csv does not exist (--speakers"),
        ("csv --data voices --map mood=1:calm", "--map: "),
        ("csv --data voices --map gender=1:male,1.0:female", "two meanings"),
        ("csv --data voices --column gender=sx", "--column: the tables of"),
        ("csv --data voices --path-pattern (.*)_x", "--path-pattern: it names no column"),
        ("csv --data voices/clips.csv --path-pattern {speaker}_*", "no file fits --path-pattern"),
        ("csv --data voices --manifest voices/clips.csv", "Will not write"),
    ],
)
def test_mistakes_are_named(run, root, table, arguments, message):
    table.to_csv(root / "clips.csv")
    assert message in run(*arguments.split())
