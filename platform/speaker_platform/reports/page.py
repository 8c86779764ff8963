"""A search's report: one HTML page that needs nothing else, and the test predictions beside it."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.manifest import write_csv
from speaker_platform.files import write_atomically
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports import figures, score_tables
from speaker_platform.reports.ablation_tables import ablation_notes, effect_tables
from speaker_platform.reports.charts import drawing
from speaker_platform.reports.effects import FEWEST_FOR_IMPORTANCE, importance, observed_effect
from speaker_platform.reports.families import FamilyTrials, asked_about, families_of
from speaker_platform.reports.findings import findings, unfinished
from speaker_platform.reports.outcome import outcome
from speaker_platform.reports.rendering import render
from speaker_platform.reports.trial_tables import family_table, latency_table, leaderboards, scored_on

# Beyond the settings that are always charted.
_MOST_OTHER_SETTINGS = 3


def write_report(folder: SearchFolder, record: SearchRecord, page: Path) -> list[Path]:
    """Returns the files written. A search that has not finished gets what there is."""
    winner, prepared, families = record.winner(), record.prepared, families_of(record)
    test = record.test_of(winner.model) if winner else None
    predictions = pd.read_parquet(folder.predictions(test.model, "test")) if test else pd.DataFrame()
    with drawing():
        html = render(
            "report.html",
            record=record,
            outcome=outcome(record),
            unfinished=unfinished(record, is_running=folder.is_running()),
            findings=findings(record, families),
            describe=describe,
            tables=score_tables,
            winner=winner,
            test=test,
            tests=[each for each in record.tests if winner and each.model == winner.model],
            ablations=[_ablation(each) for each in reversed(record.ablations)],
            **_mistakes(predictions, test.scores if test else {}),
            **_trials(record, families),
        )
    write_atomically(page, html.encode())
    if not (test and prepared):
        return [page]
    marks = {
        "voices": "synthetic" if prepared.synthetic else "real",
        "test_speakers": "unseen" if prepared.unseen_speakers else "seen in training",
    }
    beside = page.with_suffix(".predictions.csv")
    write_csv(predictions.assign(**marks), beside)
    return [page, beside]


def _mistakes(predictions: pd.DataFrame, scores: score_tables.Scores) -> dict[str, Any]:
    return {
        "confusions": [score_tables.confusion(predictions, task) for task in scores if "accuracy" in scores[task]],
        "scatters": [figures.against_truth(predictions, task) for task in scores if "mae" in scores[task]],
    }


def _trials(record: SearchRecord, families: Sequence[FamilyTrials]) -> dict[str, Any]:
    charts = figures.TrialCharts(record, families)
    shares = {family.name: own for family in charts.families if (own := importance(family))}
    usual = asked_about(record.settings.tasks)
    most_important = dict.fromkeys(name for each in shares.values() for name in list(each)[:2] if name not in usual)
    varied = dict.fromkeys(name for family in families for name in family.settings)
    others = [name for name in most_important or varied if name not in usual][:_MOST_OTHER_SETTINGS]
    effects = [effect for name in (*usual, *others) if (effect := observed_effect(charts.families, name))]
    charted = {effect.setting for effect in effects}
    return {
        "families": family_table(record, families),
        "scored_on": scored_on(record),
        "leaderboards": leaderboards(record),
        "latency_front": latency_table(record),
        "charts": charts,
        "left_out": _left_out(families, charts.families),
        "importances": shares,
        "fewest_for_importance": FEWEST_FOR_IMPORTANCE,
        "effects": effects,
        "never_varied": [name for name in usual if name not in (*varied, "backbone", "encoder")],
        "not_charted": [name for name in varied if name not in charted],
        "pairs_left_out": max(math.comb(len(record.settings.tasks), 2) - figures.MOST_PAIRS, 0),
    }


def _left_out(families: Sequence[FamilyTrials], charted: Sequence[FamilyTrials]) -> list[str]:
    """How many trials the charts lack, for each reason."""
    reasons: Counter[str] = Counter()
    for family in families:
        with_score = sum(trial.state in ("complete", "pruned") and bool(trial.curve) for trial in family.trials)
        reasons["with no final score"] += len(family.trials) - with_score
        if not family.has_every_task:
            reasons["with fewer tasks"] += with_score
            continue
        reasons["on a subset of the clips"] += with_score - len(family.scored)
        if family not in charted:
            reasons[f"in families after the first {len(charted)}"] += len(family.scored)
    return [f"{count:,} {reason}" for reason, count in reasons.items() if count]


def _ablation(ablated: events.Ablated) -> dict[str, Any]:
    return {
        "start": ablated.start,
        "options": ablated.options,
        "plots": figures.forest_plots(ablated.effects),
        "tables": effect_tables(ablated),
        "notes": ablation_notes(ablated),
    }
