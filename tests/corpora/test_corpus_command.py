import json

import pandas as pd
import pytest

from corpora import layouts
from speaker_platform.cli.main import main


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
    assert "audio/0/1.wav" in run("csv")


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
        ("csv --data voices --manifest voices/clips.csv", "Will not write"),
    ],
)
def test_mistakes_are_named(run, root, table, arguments, message):
    table.to_csv(root / "clips.csv")
    assert message in run(*arguments.split())
