"""The comparison tables that a space asks for: validation scores, and paired differences from the best row."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from speaker_platform.record.effects import RowDifference
from speaker_platform.record.naming import parameters
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked
from speaker_platform.reports.paired import FEWEST_SPEAKERS, format_amount, format_interval
from speaker_platform.reports.rendering import metric_label
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.parsing import parse_space
from speaker_platform.spaces.plan import Table
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS

# In a table's `rows`: the names of the one_of branches that a trial took.
BRANCH = "branch"
_MISSING = {
    "not reached": "Time or --trials did not reach these tables",
    "failed": "Every trial failed in these tables",
}


@dataclass(frozen=True)
class Comparison:
    """One of a space's `tables`, filled in: a row per combination of settings, with its best trial's scores."""

    name: str
    title: str
    rows: pd.DataFrame
    notes: list[str]
    differences: list[RowDifference]

    def numbers(self) -> pd.DataFrame:
        """The rows with their differences as further columns, each in the unit of its metric's own column."""
        table = self.rows.set_index("trial", drop=False)
        for each in self.differences:
            scale = 100 if each.unit == "points" else 1
            amounts = {"difference": each.difference, "low": each.interval[0], "high": each.interval[1]}
            for name, amount in amounts.items():
                table.loc[each.trial, f"{each.metric}_{name}"] = amount / scale
            table.loc[each.trial, f"{each.metric}_against_trial"] = str(each.reference_trial)
        return table.reset_index(drop=True)

    def markdown(self) -> str:
        cells = self.rows.map(_cell)
        for metric in dict.fromkeys(each.metric for each in self.differences):
            own = [each for each in self.differences if each.metric == metric]
            texts = {own[0].reference_trial: "best"}
            for each in own:
                texts[each.trial] = f"{format_amount(each, each.difference, signed=True)} ({format_interval(each)})"
            title = f"{metric_label(metric, unit=False)} against best" + (f" ({own[0].unit})" if own[0].unit else "")
            place = list(cells.columns).index(metric) + 1
            cells.insert(place, title, [texts.get(trial, "") for trial in self.rows["trial"]])
        cells = cells.map(lambda text: text.replace("|", "\\|").replace("<", "&lt;"))
        lines = [list(cells.columns), ["---"] * len(cells.columns), *cells.to_numpy().tolist()]
        return "\n".join([f"## {self.title}", "", *(f"| {' | '.join(line)} |" for line in lines), "", *self.notes, ""])


def comparisons(record: SearchRecord) -> list[Comparison]:
    return [_compare(record, table, trials) for table in _tables(record) if (trials := _best_per_row(record, table))]


def missing_tables(record: SearchRecord) -> dict[str, str]:
    """Why each table that has no row has none, by its title: `not reached` by the budget, or its trials `failed`."""
    reasons = {}
    for table in _tables(record):
        trials = [trial for trial in record.trials.values() if trial.start.stage in table.stages]
        if not ranked(trials):
            has_failed = bool(trials) and all(trial.produced_no_result for trial in trials)
            reasons[table.title] = "failed" if has_failed else "not reached"
    return reasons


def missing_tables_notes(record: SearchRecord) -> list[str]:
    missing = missing_tables(record)
    return [
        f"{_MISSING[reason]}: {'; '.join(title for title in missing if missing[title] == reason)}."
        for reason in dict.fromkeys(missing.values())
    ]


def caveats(record: SearchRecord) -> list[str]:
    notes = []
    if record.prepared and record.prepared.synthetic:
        notes.append("The voices are synthetic.")
    if record.prepared and not record.prepared.unseen_speakers:
        notes.append("Training has seen the scored speakers.")
    return notes


def _tables(record: SearchRecord) -> list[Table]:
    return parse_space(record.settings.space_text, Problems("")).plan.tables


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
    tabulated = record.tabulated.get(table.name)
    if tabulated and tabulated.trials != [trial.number for trial in trials]:
        # The search has gone on since, and will compare the new rows when it ends.
        tabulated = None
    speakers = dict(zip(tabulated.trials, tabulated.speakers, strict=True)) if tabulated else {}
    rows = pd.DataFrame(
        [
            {
                **_settings(trial, table.rows),
                **{name: trial.metrics.get(name) for name in metrics},
                "speakers": speakers.get(trial.number),
                "epochs": f"{len(trial.curve)}{'' if trial.state == 'complete' else ' (out of time)'}",
                "trial": trial.number,
            }
            for trial in trials
        ],
        dtype=object,
    )
    notes = ["Validation scores of each row's kept epoch, one seed.", *caveats(record), *filter(None, [table.note])]
    differences = tabulated.differences if tabulated else []
    if differences:
        notes.append(
            "Differences are paired, with 95% intervals over speakers. They leave out the luck of seeds, and these "
            "speakers picked the best row: `platform evaluate` and `platform ablate` give verdicts."
        )
    compared = {number for each in differences for number in (each.trial, each.reference_trial)}
    shares_a_task = [a for a in trials if any(b is not a and set(a.tasks) & set(b.tasks) for b in trials)]
    if tabulated and any(trial.number not in compared for trial in shares_a_task):
        notes.append(f"A row has no interval under {FEWEST_SPEAKERS} speakers, or if its weights were not kept.")
    for stage in table.stages:
        own = [trial for trial in record.trials.values() if trial.start.stage == stage]
        if own and len(ranked(own)) < (own[0].start.grid_points or 0):
            notes.append(
                f"Partial: only {len(ranked(own))} of the {own[0].start.grid_points} points of {stage} have a result."
            )
    return Comparison(table.name, table.title, rows.dropna(axis="columns", how="all"), notes, differences)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)
