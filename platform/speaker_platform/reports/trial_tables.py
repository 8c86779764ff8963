"""The report's tables of families and of trials."""

from collections.abc import Sequence
from dataclasses import dataclass

from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.reports.families import FamilyTrials, family_names
from speaker_platform.reports.rendering import Table, format_metric, listed, metric_label
from speaker_platform.reports.score_tables import headline_names
from speaker_trainers.tasks.objective import LATENCY

LEADERS = 15
_VALIDATION_ONLY = "validation only"


@dataclass(frozen=True)
class Leaderboard:
    """The best trials of one set of tasks, and any member of the model that ranks lower."""

    table: Table
    # Each row's family.
    families: list[str]
    # How many trials have a rank.
    ranked: int


def scored_on(record: SearchRecord) -> str:
    """A sentence on whose clips the tables' scores are."""
    kinds = {trial.start.is_cross_validated for trial in record.trials.values() if trial.has_result}
    if True not in kinds:
        return "They are on the validation speakers."
    text = "They are cross-validated over the training and validation speakers."
    if False in kinds:
        text += (
            f' Those marked "{_VALIDATION_ONLY}" are on other speakers than the rest, so they are ranked by their '
            "difference from the best trial on the validation speakers."
        )
    return text


def family_table(record: SearchRecord, families: Sequence[FamilyTrials]) -> Table:
    """A row per family, best first, with each task's score from its best trial."""
    objective = record.settings.objective
    best = next((family.ranking[0].metrics for family in families if family.ranking), {})
    metrics = headline_names(record.settings.tasks, best)
    all_seconds = sum(family.seconds for family in families) or 1
    has_folds = any(family.ranking[0].start.is_cross_validated for family in families if family.ranking)
    rows = []
    for family in families:
        scores = ["none", *[""] * (1 + len(metrics))]
        if family.ranking:
            own = family.ranking[0].objective
            # A family without the objective's task is ranked by another metric.
            other = "" if own == objective else f" ({own.name})"
            scores = [format_metric(own.name, score) + other for score in (family.best, family.median)]
            scores += _cells(family.ranking[0], metrics)
        time = f"{_duration(family.seconds)} ({family.seconds / all_seconds:.0%})"
        counts = [f"{count:,}" for count in (len(family.trials), len(family.ranking))]
        rows.append([family.name, *scores, *counts, time, _remark(family, has_folds)])
    columns = ["Family", "Best", "Median", *map(metric_label, metrics), "Trials", "Ranked", "Time", ""]
    return Table(columns, rows)


def latency_table(record: SearchRecord) -> Table:
    """The trials that no other beats on both error and latency, each with the command that registers it."""
    front = record.latency_front()
    headlines = headline_names(record.settings.tasks, front[0].metrics) if front else []
    objective, scores = record.settings.objective.name, record.timed_scores()
    others = [name for name in headlines if name != objective]
    metrics = [LATENCY, objective, *others]
    rows = [
        [
            f"#{trial.number} {describe(trial.start.config)}",
            *_cells(trial, [LATENCY]),
            format_metric(objective, scores[trial]),
            *_cells(trial, others),
            f"platform register {record.name}/{trial.number}",
        ]
        for trial in front
    ]
    return Table(["Trial", *map(metric_label, metrics), ""], rows)


def _remark(family: FamilyTrials, has_folds: bool) -> str:
    remarks = [f"{family.count(state):,} {state}" for state in ("failed", "running") if family.count(state)]
    if has_folds and family.ranking and not family.ranking[0].start.is_cross_validated:
        remarks.append(_VALIDATION_ONLY)
    if not family.has_every_task:
        remarks.append("cannot win: fewer tasks")
    elif family.ranking and not family.can_win:
        remarks.append("cannot win: a subset of the clips")
    return "; ".join(remarks)


def leaderboards(record: SearchRecord) -> list[Leaderboard]:
    winner, names = record.winner(), family_names(record)
    members = {member.trial for member in winner.members} if winner else set()
    front = set(record.pareto_front()) if len(record.settings.objectives) > 1 else set()
    boards = []
    for trials in record.leaderboards():
        first, has_folds = trials[0], any(trial.start.is_cross_validated for trial in trials)
        metrics = list(dict.fromkeys([first.objective.name, *headline_names(record.settings.tasks, first.metrics)]))
        ranks = {
            trial: f"{rank}." for rank, trial in enumerate(trials, 1) if rank <= LEADERS or trial.number in members
        }
        if record.has_every_task(first):
            # A model chosen before a search was resumed may hold trials that no longer have a rank.
            ranks |= {record.trials[each]: "" for each in sorted(members) if record.trials[each] not in ranks}
        rows = []
        for trial, rank in ranks.items():
            marks = {"in the model": trial.number in members, "on the Pareto front": trial in front}
            marks["out of time"] = trial.state != "complete"
            marks[_VALIDATION_ONLY] = has_folds and not trial.start.is_cross_validated
            name = f"{rank} #{trial.number} {describe(trial.start.config)}".strip()
            remark = ", ".join(mark for mark, applies in marks.items() if applies)
            seconds = _duration(trial.end.seconds) if trial.end else ""
            rows.append([name, *_cells(trial, metrics), _epoch_kept(trial), seconds, remark])
        title = "" if record.has_every_task(first) else f"Trials of {listed(first.tasks)} only, which cannot win"
        table = Table(["Rank and trial", *map(metric_label, metrics), "Epoch kept", "Time", ""], rows, title)
        boards.append(Leaderboard(table, [names[trial.family] for trial in ranks], len(trials)))
    return boards


def _cells(trial: TrialRecord, metrics: Sequence[str]) -> list[str]:
    return [format_metric(name, trial.metrics[name]) if name in trial.metrics else "" for name in metrics]


def _epoch_kept(trial: TrialRecord) -> str:
    if trial.best_epoch is None:
        return ""
    if len(trial.curve) == 1:
        return "the only one"
    if trial.stored_config.training.keep == "last":
        return f"last of {len(trial.curve)}"
    return f"best, {trial.best_epoch + 1} of {len(trial.curve)}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 90 else f"{seconds / 60:.1f} min"
