"""The comparison tables that a space asks for, from validation scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from speaker_platform.record.naming import parameters
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.parsing import parse_space
from speaker_platform.spaces.plan import Table
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS

# In a table's `rows`: the names of the one_of branches that a trial took.
BRANCH = "branch"


@dataclass(frozen=True)
class Comparison:
    """One of a space's `tables`, filled in: a row per combination of settings, with its best trial's scores."""

    name: str
    title: str
    rows: pd.DataFrame
    notes: list[str]

    def markdown(self) -> str:
        cells = self.rows.map(lambda value: _cell(value).replace("|", "\\|").replace("<", "&lt;"))
        lines = [list(cells.columns), ["---"] * len(cells.columns), *cells.to_numpy().tolist()]
        return "\n".join([f"## {self.title}", "", *(f"| {' | '.join(line)} |" for line in lines), "", *self.notes, ""])


def comparisons(record: SearchRecord) -> list[Comparison]:
    tables = parse_space(record.settings.space_text, Problems("")).plan.tables
    return [_compare(record, table, trials) for table in tables if (trials := _best_per_row(record, table))]


def caveats(record: SearchRecord) -> list[str]:
    notes = []
    if record.prepared and record.prepared.synthetic:
        notes.append("The voices are synthetic.")
    if record.prepared and not record.prepared.unseen_speakers:
        notes.append("Training has seen the scored speakers.")
    return notes


def _settings(trial: TrialRecord, names: Sequence[str]) -> dict[str, object]:
    named = {**parameters(trial.start.config), BRANCH: ", ".join(trial.branches)}
    return {name: named.get(name) for name in names}


def _best_per_row(record: SearchRecord, table: Table) -> list[TrialRecord]:
    best: dict[tuple[object, ...], TrialRecord] = {}
    for trial in ranked(trial for trial in record.trials.values() if trial.start.stage in table.stages):
        best.setdefault(tuple(_settings(trial, table.rows).values()), trial)
    return [best[row] for row in sorted(best, key=lambda row: [(str(type(each)), each or 0) for each in row])]


def _compare(record: SearchRecord, table: Table, trials: list[TrialRecord]) -> Comparison:
    metrics = [
        f"{task}_{name}" for task in record.settings.tasks for name in (*REGRESSION_METRICS, *CLASSIFICATION_METRICS)
    ]
    rows = pd.DataFrame(
        [
            {
                **_settings(trial, table.rows),
                **{name: trial.metrics.get(name) for name in metrics},
                "epochs": f"{len(trial.curve)}{'' if trial.state == 'complete' else ' (out of time)'}",
                "trial": trial.number,
            }
            for trial in trials
        ],
        dtype=object,
    )
    notes = ["Validation scores of each row's best epoch, one seed.", *caveats(record), *filter(None, [table.note])]
    for stage in table.stages:
        own = [trial for trial in record.trials.values() if trial.start.stage == stage]
        if own and len(ranked(own)) < (own[0].start.grid_points or 0):
            notes.append(
                f"Partial: only {len(ranked(own))} of the {own[0].start.grid_points} points of {stage} have a result."
            )
    return Comparison(table.name, table.title, rows.dropna(axis="columns", how="all"), notes)


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
