import csv
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from speaker_platform import api
from speaker_platform.corpora.corpus import LISTED_SPEAKER, SOUND
from speaker_platform.reports.page import write_report


def _copy_search(source, name, platform, new_name):
    shutil.copytree(source.search_folder(name).path, platform.search_folder(new_name).path)
    return platform.search_folder(new_name)


def test_the_report_shows_the_journals_scores_and_claims_no_more(finished, platform):
    journal = _copy_search(finished, "first", platform, "first").journal
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    for scores in next(event for event in events if event["event"] == "tested")["scores"].values():
        scores |= {"beats_baseline": False} | ({"mae": 77.77} if "mae" in scores else {})
    next(event for event in events if event["event"] == "prepared")["unseen_speakers"] = False
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))
    platform.run("report", "first")
    page = (platform.folder / "first.html").read_text()
    assert "77.77" in page and "beats the baseline" not in page
    assert all("synthetic" in each and "SEEN" in each for each in re.findall("<h2>.*</h2>", page))
    shown = re.findall('<section id="(.*)">', page)
    sections = ["findings", "winner", "families", "leaderboard", "ablation", "effects", "progress", "mistakes"]
    assert [each for each in shown if each not in ("conditions", "latency")] == [*sections, "groups", "record"]
    table = pd.read_csv(platform.folder / "first.predictions.csv")
    assert (table["age_true"] - table["age_predicted"]).abs().mean() == pytest.approx(
        finished.result["test"]["age"]["mae"]
    )
    assert table[["voices", "test_speakers"]].drop_duplicates().to_numpy().tolist() == [
        ["synthetic", "seen in training"]
    ]


def test_an_unfinished_search_gets_what_there_is(finished, platform):
    folder = _copy_search(finished, "first", platform, "first")
    lines = folder.journal.read_text().splitlines(keepends=True)
    firsts = {json.loads(line)["event"]: number for number, line in reversed(list(enumerate(lines)))}
    for event in ("created", "prepared", "epochs", "trial_ended", "chosen"):
        folder.journal.write_text("".join(lines[: firsts[event] + 1]))
        (page,) = write_report(folder, platform.record("first"), platform.folder / "early.html")
        assert "No model has been chosen and tested yet" in page.read_text()


def test_labels_stay_text_in_the_page_and_in_spreadsheets(hostile, browser, tmp_path):
    hostile.run("report", "own", "--out", tmp_path / "own.html")
    cells = {cell for row in csv.reader((tmp_path / "own.predictions.csv").open()) for cell in row}
    assert "'=1+1" in cells and "=1+1" not in cells
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "own.html").as_uri())
    assert page.title() == "own (synthetic)" and page.locator("script").count() == 0
    for section in ("#mistakes", "#groups"):
        assert hostile.labels <= {text.strip() for text in page.locator(f"{section} th").all_inner_texts()}
    assert page.locator("#mistakes svg").first.is_visible()
    assert requested == [(tmp_path / "own.html").as_uri()]


def test_compare_pairs_speakers(finished, platform):
    _copy_search(finished, "first", platform, "a")
    path = _copy_search(finished, "first", platform, "b").predictions(finished.record("first").winner().model, "test")
    table = pd.read_parquet(path)
    # Far less than speakers differ by, so only a paired test can see it.
    table["age_predicted"] += np.sign(table["age_predicted"] - table["age_true"]) * 0.1
    # Every clip of one speaker, which is no evidence about the others.
    table.loc[table["speaker"] == table["speaker"].iloc[0], "gender_predicted"] = "neither"
    table.iloc[::-1].to_parquet(path)
    result = platform.json("compare", "a", "b")
    assert (result["tasks"]["age"]["better"], result["tasks"]["gender"]["better"]) == ("a", None)
    assert result["tasks"]["age"]["difference"] == pytest.approx(-0.1)
    assert result["tasks"]["age"]["a"] == pytest.approx(finished.result["test"]["age"]["mae"])
    shown = finished.run("compare", "first", "models:/demo@champion").stdout
    assert shown.count("no difference shown") == 3 and "Synthetic" in shown


def test_compare_refuses_test_speakers_that_either_trained_on_under_any_name(finished, platform):
    _copy_search(finished, "first", platform, "a")
    clips = pd.read_parquet(path := _copy_search(finished, "first", platform, "b").clips)
    moved = clips["speaker"] == clips["speaker"][clips["split"] == "test"].iloc[0]
    clips.assign(speaker="other-" + clips["speaker"], split=clips["split"].mask(moved, "train")).to_parquet(path)
    for order in ("ab", "ba"):
        assert "test set of a holds 1 speaker that b was trained" in platform.run("compare", *order, status=1).stderr


def test_compare_pairs_copies_in_another_format_and_doubts_equal_ids(finished, platform):
    _copy_search(finished, "first", platform, "a")
    clips = pd.read_parquet(path := _copy_search(finished, "first", platform, "b").clips)
    tested = clips["speaker"][clips["split"] == "test"].iloc[0]
    stranger = clips[:1].assign(
        utterance="new", speaker=tested, split="train", **{LISTED_SPEAKER: tested, SOUND: "new"}
    )
    renamed = clips.assign(**dict.fromkeys(["speaker", LISTED_SPEAKER], "other-" + clips["speaker"]))
    copies = pd.concat([renamed, stranger], ignore_index=True)
    copies.assign(key=copies.index.astype(str)).to_parquet(path)
    refusal = platform.run("compare", "a", "b", status=1).stderr
    assert tested in refusal and "--unrelated-speaker-ids" in refusal
    age = platform.json("compare", "a", "b", "--unrelated-speaker-ids")["tasks"]["age"]
    assert (age["difference"], age["clips"]) == (0, finished.result["test"]["age"]["clips"])


def test_the_python_api_returns_the_commands_result_and_raises_its_errors(hostile, monkeypatch):
    result = hostile.result
    assert (result.name, result.model, result.champion, result.synthetic) == ("own", "models:/own/1", True, True)
    assert result.test["age"]["mae"] == hostile.record("own").tests[0].scores["age"]["mae"]
    monkeypatch.setenv("PLATFORM_HOME", str(hostile.home.root))
    with pytest.raises(api.PlatformError, match="Did you mean timit"):
        api.search("timmit", where={"gender": ["female", "male"]}, each_row_is_a_speaker=True)
    with pytest.raises(api.PlatformError, match="no model nothing"):
        api.predict("nothing", "a.wav")
