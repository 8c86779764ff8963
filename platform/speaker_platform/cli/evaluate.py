"""Train chosen trials with several seeds and tabulate their test scores."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.search import add_hardware_arguments, hardware
from speaker_platform.cli.values import at_least

if TYPE_CHECKING:
    from speaker_platform.tracking.references import Reference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("rows", nargs="+", metavar="TRIAL", help="a trial, a model, or a search: its tables' rows, else its best trial")
    add("--seeds", type=at_least(1), default=5, metavar="N", help="default: 5")
    add("--out", type=Path, metavar="FOLDER", help="for the CSV and LaTeX files (default: NAME-evaluation)")
    add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.cli.running import working_on
    from speaker_platform.corpora.manifest import write_csv
    from speaker_platform.home import Home
    from speaker_platform.reports.latex import latex_table
    from speaker_platform.reports.rendering import listed
    from speaker_platform.reports.seed_tables import (
        difference_frame,
        difference_table,
        headline_table,
        seed_differences,
        seed_table,
    )
    from speaker_platform.search.planning import reopen_search
    from speaker_platform.tracking.resolving import resolve

    home, results, differences = Home.from_environment(), [], {}
    chosen: dict[str, dict[int, None]] = {}
    for text in arguments.rows:
        reference = resolve(text, home, wanted="trial")
        chosen.setdefault(reference.folder.name, {}).update(dict.fromkeys(_trial_numbers(reference)))
    out = arguments.out or Path(f"{next(iter(chosen))}-evaluation")
    out.mkdir(parents=True, exist_ok=True)
    again = shlex.join(["platform", *sys.argv[1:]])
    for name, numbers in chosen.items():
        plan = reopen_search(name, home, hardware(arguments))
        with working_on(plan, home, started=None, resume=again) as session:
            from speaker_platform.search.reopening import evaluate_trials

            evaluated = evaluate_trials(plan, session, list(numbers), arguments.seeds)
        results += [(session.journal.record, each) for each in evaluated]
        differences[name] = seed_differences(plan.folder, session.journal.record, list(numbers), arguments.seeds)

    scores = seed_table(results)
    tables, frames = [headline_table(scores)], {"evaluation.csv": scores}
    if any(differences.values()):
        tables.append(difference_table(differences, arguments.seeds))
        frames["evaluation-differences.csv"] = difference_frame(differences)
    for file, frame in frames.items():
        write_csv(frame, out / file)
    (out / "evaluation.tex").write_text("\n".join(latex_table(each, each.title) for each in tables), encoding="utf-8")
    for table in tables:
        print(*table.aligned(), table.title, "", sep="\n")
    print(f"Wrote {listed(out / file for file in (*frames, 'evaluation.tex'))}.")


def _trial_numbers(reference: "Reference") -> list[int]:
    """A search stands for the rows of its tables, if it has any. Anything else stands for its best trial."""
    from speaker_platform.reports.recipe_tables import comparisons
    from speaker_platform.tracking.references import SearchReference

    if type(reference) is SearchReference:
        tabled = [number for table in comparisons(reference.record) for number in table.rows["trial"]]
        if tabled:
            return tabled
    return [reference.best_trial().number]
