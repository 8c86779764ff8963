"""A search's report: one HTML page that needs nothing else, and the test predictions beside it."""

from pathlib import Path

import pandas as pd

from speaker_platform.corpora.manifest import write_csv
from speaker_platform.files import write_atomically
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.effects import FEWEST_FOR_IMPORTANCE, Effects
from speaker_platform.reports.mistakes import against_truth, confusion
from speaker_platform.reports.outcome import outcome
from speaker_platform.reports.rendering import render

_LEADERS = 20


def write_report(folder: SearchFolder, record: SearchRecord, page: Path) -> list[Path]:
    """Returns the files written. A search that has not finished gets what there is."""
    winner, prepared = record.winner(), record.prepared
    tests = [test for test in record.tests if winner and test.model == winner.model]
    test = next((each for each in tests if not each.corpus), None)
    table = pd.read_parquet(folder.predictions(test.model, "test")) if test else pd.DataFrame()
    scored = test.scores if test else {}
    html = render(
        "report.html",
        record=record,
        outcome=outcome(record),
        winner=winner,
        tests=tests,
        test=test,
        leaderboards=[trials[:_LEADERS] for trials in record.leaderboards()],
        describe=describe,
        effects=Effects(record),
        fewest_for_importance=FEWEST_FOR_IMPORTANCE,
        confusions=[confusion(table, task) for task, scores in scored.items() if "accuracy" in scores],
        scatters=[against_truth(table, task) for task, scores in scored.items() if "mae" in scores],
    )
    write_atomically(page, html.encode())
    if not (test and prepared):
        return [page]
    marks = {
        "voices": "synthetic" if prepared.synthetic else "real",
        "test_speakers": "unseen" if prepared.unseen_speakers else "seen in training",
    }
    write_csv(table.assign(**marks), predictions := page.with_suffix(".predictions.csv"))
    return [page, predictions]
