"""Train chosen trials with several seeds and tabulate their test scores."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.search import add_hardware_arguments, hardware
from speaker_platform.cli.values import at_least
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.record.state import SearchRecord


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rows", nargs="+", metavar="NAME|RUN", help="a trial, or a search: its tables' rows, else its best trial")
    add("--seeds", type=at_least(1), default=5, metavar="N", help="default: 5")
    add("--out", type=Path, metavar="FOLDER", help="for evaluation.csv and evaluation.tex (default: NAME-evaluation)")
    add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from rich.table import Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.cli.running import working_on
    from speaker_platform.corpora.manifest import write_csv
    from speaker_platform.corpora.text import printable
    from speaker_platform.home import Home
    from speaker_platform.reports.seed_tables import headline_rows, latex, seed_table
    from speaker_platform.search.planning import reopen_search
    from speaker_platform.search.references import find

    home, results = Home.from_environment(), []
    chosen: dict[str, dict[int, None]] = {}
    for record, trial in (find(reference, home) for reference in arguments.rows):
        chosen.setdefault(record.name, {}).update(dict.fromkeys([trial.number] if trial else _rows_of(record)))
    out = arguments.out or Path(f"{next(iter(chosen))}-evaluation")
    out.mkdir(parents=True, exist_ok=True)
    again = shlex.join(["platform", *sys.argv[1:]])
    for name, numbers in chosen.items():
        plan = reopen_search(name, home, hardware(arguments))
        with working_on(plan, home, started=None, resume=again) as session:
            from speaker_platform.search.reopening import evaluate_trials

            evaluated = evaluate_trials(plan, session, list(numbers), arguments.seeds)
        results += [(session.journal.record, each) for each in evaluated]

    table = seed_table(results)
    write_csv(table, out / "evaluation.csv")
    (out / "evaluation.tex").write_text(latex(table), encoding="utf-8")
    rows = headline_rows(table).map(printable)
    shown = Table(*map(printable, rows.columns), box=None, pad_edge=False)
    for row in rows.to_numpy():
        shown.add_row(*row)
    plain_console().print(shown)
    print(f"Test scores over {arguments.seeds} seeds.", *filter(None, table["note"].unique()))
    print(f"Wrote {out / 'evaluation.csv'} and {out / 'evaluation.tex'}.")


def _rows_of(record: "SearchRecord") -> list[int]:
    from speaker_platform.reports.recipe_tables import comparisons

    tabled = [number for table in comparisons(record) for number in table.rows["trial"]]
    if numbers := tabled or [trial.number for trial in record.contenders()[:1]]:
        return numbers
    raise PlatformError(f"{record.name} has no finished trial to evaluate")
