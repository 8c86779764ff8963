"""Shows a search as its journal grows: a live leaderboard on a terminal, plain lines elsewhere."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from speaker_platform.cli.terminal import plain_console
from speaker_platform.cli.values import clock
from speaker_platform.corpora.text import counted
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.rendering import format_metric

_REFRESH_SECONDS = 0.5
_PLAIN_LINE_SECONDS = 10.0


@contextmanager
def showing_progress(folder: SearchFolder, stream: TextIO) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=follow, args=(folder, stream, done.wait), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def follow(folder: SearchFolder, stream: TextIO, wait_for_end: Callable[[float], bool]) -> None:
    console, reader = plain_console(stream), JournalReader(folder)
    said: set[str] = set()
    last_line, last_activity, has_ended = 0.0, "", False
    with Live(
        console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    ) as live:
        while True:
            record = reader.read()
            for line in _announcements(record):
                if line not in said:
                    said.add(line)
                    console.print(line, soft_wrap=True)
            if has_ended:
                return
            activity = record.activity.partition(":")[0]
            if console.is_terminal:
                live.update(Group(Text(_status(record), "bold"), leaderboard(record)), refresh=True)
            elif activity and (activity != last_activity or time.monotonic() - last_line > _PLAIN_LINE_SECONDS):
                console.print(_status(record) + _leader(record), soft_wrap=True)
                last_line, last_activity = time.monotonic(), activity
            has_ended = wait_for_end(_REFRESH_SECONDS)


def leaderboard(record: SearchRecord, rows: int = 5) -> Table | Text:
    """The best trials that can win or, while there is none, the best of one set of tasks."""
    if not (boards := record.leaderboards()):
        return Text()
    best = boards[0][:rows]
    has_folds = any(trial.start.is_cross_validated for trial in best)
    title = "Cross-validated scores" if has_folds else "Validation scores"
    if not record.has_every_task(best[0]):
        title += f", {' and '.join(best[0].tasks)} only"
    objective = best[0].objective.name
    shown = [name for name in best[0].metrics if name == objective or name.endswith(("_mae", "_accuracy"))]
    table = Table("trial", "model", box=None, pad_edge=False, title=title, title_justify="left")
    for name in shown:
        table.add_column(name.replace("_", " "), justify="right")
    for trial in best:
        values = (format_metric(name, trial.metrics[name]) for name in shown)
        remark = " (validation only)" if has_folds and not trial.start.is_cross_validated else ""
        table.add_row(str(trial.number), describe(trial.start.config) + remark, *values)
    return table


def _announcements(record: SearchRecord) -> Iterator[str]:
    if (opened := record.opened) and not record.closed:
        trials, seconds = opened.budget.trials, opened.budget.seconds
        limits = [counted(trials, "trial")] if trials else []
        if seconds:
            limits.append(f"about {seconds / 60:.3g} minutes" if seconds >= 120 else f"about {seconds:.0f} seconds")
        if opened.budget.stops_early:
            limits = [f"until more time is unlikely to help, and at most {limits[-1].removeprefix('about ')}"]
        tasks = ", ".join(record.settings.tasks)
        yield f"Search {record.name} for {tasks}, on {opened.place}. Budget: {' or '.join(limits) or 'the whole grid'}."
    yield from record.notes
    if prepared := record.prepared:
        speakers = ", ".join(f"{count:,} {split}" for split, count in prepared.speakers.items())
        kind = "synthetic clips" if prepared.synthetic else "clips"
        size = f"{prepared.hours:.2g} hours" if prepared.hours else "as precomputed embeddings"
        yield f"{sum(prepared.clips.values()):,} {kind}, {size}. Speakers: {speakers}."


def _status(record: SearchRecord) -> str:
    if record.closed:
        return record.activity
    elapsed = record.last.elapsed + time.time() - record.last.at
    parts = [f"[{clock(elapsed)}] {record.activity}"]
    if record.trials:
        parts.append(", ".join(f"{count} {state}" for state, count in record.counts().items()))
    if (left := _seconds_left(record, elapsed)) is not None:
        is_a_limit = record.opened is not None and record.opened.budget.stops_early
        parts.append(f"{'at most' if is_a_limit else 'about'} {clock(left)} left")
    return " | ".join(parts)


def _seconds_left(record: SearchRecord, elapsed: float) -> float | None:
    if record.opened is None:
        return None
    budget, ended = record.opened.budget, sum(record.counts().values())
    estimates = [budget.seconds - elapsed] if budget.seconds else []
    if budget.trials and 0 < ended < budget.trials:
        estimates.append((elapsed - record.trials[0].start.elapsed) / ended * (budget.trials - ended))
    return min(estimates, default=None)


def _leader(record: SearchRecord) -> str:
    if record.closed or not (contenders := record.contenders()):
        return ""
    best = contenders[0]
    score = format_metric(best.objective.name, best.metrics[best.objective.name])
    return f" | best: trial {best.number} ({describe(best.start.config)}), {best.objective} {score}"
