"""Measure which settings matter: change one at a time in a search's best trials, and compare."""

import argparse
import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.search import add_hardware_arguments, hardware
from speaker_platform.cli.values import at_least, duration
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.record import events
    from speaker_platform.record.state import SearchRecord
    from speaker_platform.search.ablation.experiment import Experiment
    from speaker_platform.tracking.references import Reference

DEFAULT_MINUTES = 6
# For comparing, writing and shutting down.
_CLOSING_SECONDS, _CLOSING_SHARE = 15.0, 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("search", metavar="SEARCH", help="a search, to start from each family's best trial; or one trial, or a model")
    add(
        "--vary",
        action="append",
        type=_variation,
        default=[],
        metavar="NAME[=A,B,...]",
        help="a setting, named as in MLflow, and the values to try; repeat it for more "
        "(default: backbone, mel_bins, mfcc_count, duration, each task's weight, and tasks)",
    )
    add("--seeds", type=at_least(1), metavar="N", help="for each fold, as far as time allows (default: 3)")
    add("--seed", type=at_least(0), default=0, metavar="N", help="repeats the experiment with other seeds (default: 0)")
    add(
        "--time",
        type=duration,
        metavar="10m",
        help="for this run; the next goes on from there "
        f"(default: {DEFAULT_MINUTES}m, or longer until each setting has an answer)",
    )
    add("--out", type=Path, metavar="FOLDER", help="for the Markdown, CSV and LaTeX files (default: SEARCH-ablation)")
    add("--json", action="store_true", help="print only the result, as JSON")
    add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import psutil

    from speaker_platform.cli.running import working_on
    from speaker_platform.home import Home
    from speaker_platform.reports.ablation_tables import ablation_outcome, write_ablation
    from speaker_platform.reports.rendering import listed
    from speaker_platform.search.planning import reopen_search
    from speaker_platform.tracking.resolving import resolve

    home = Home.from_environment()
    reference = resolve(arguments.search, home, wanted="trial")
    name = reference.folder.name
    if reference.folder.is_running():
        raise PlatformError(f"the search {name} is running; wait for it, or end it with `platform stop {name}`")
    experiment = _experiment(reference, arguments)
    plan, out = reopen_search(name, home, hardware(arguments)), arguments.out or Path(f"{name}-ablation")
    out.mkdir(parents=True, exist_ok=True)
    seconds = arguments.time or DEFAULT_MINUTES * 60
    end = psutil.Process().create_time() + seconds - min(_CLOSING_SECONDS, seconds * _CLOSING_SHARE)

    with working_on(plan, home, started=None, resume=shlex.join(["platform", *sys.argv[1:]])) as session:
        from speaker_platform.search.ablation.experiment import Deadline, ablate
        from speaker_platform.search.reopening import reopen_fits
        from speaker_platform.tracking.ablations import publish_ablation
        from speaker_platform.tracking.publishing import publish_report

        record = session.journal.record
        corpus, fits = reopen_fits(plan, session, experiment.configs)
        result = ablate(experiment, fits, corpus, Deadline(end, strict=arguments.time is not None))
        if result.effects:
            written = write_ablation(record, result, out)
            session.mirror.with_runs(lambda runs: publish_ablation(runs, record, result))
            session.mirror.with_runs(lambda runs: publish_report(runs, plan.folder, record))
    if arguments.json:
        print(json.dumps(ablation_outcome(record, result)))
    else:
        _show(record, result)
    if not result.effects:
        raise PlatformError(f"no effect was measured: {result.unanswered[0].reason}")
    if not arguments.json:
        print(f"\nWrote {listed(written)}. `platform report {name}` has a plot.")
    return 0


def _variation(text: str) -> tuple[str, list[str]]:
    name, has_values, listed = text.partition("=")
    values = [value.strip() for value in listed.split(",")] if has_values else []
    if not name.strip() or not all(values):
        raise argparse.ArgumentTypeError(f"expected NAME or NAME=A,B, such as duration=2,5, not {text!r}")
    return name.strip(), values


def _value(text: str) -> bool | int | float | str:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _experiment(reference: "Reference", arguments: argparse.Namespace) -> "Experiment":
    """Checks all that can be checked before anything starts."""
    from speaker_platform.search.ablation.changes import Variation
    from speaker_platform.search.ablation.experiment import USUAL_SEEDS, Experiment
    from speaker_platform.tracking.references import SearchReference

    is_search = type(reference) is SearchReference
    return Experiment(
        reference.record,
        [Variation(name, tuple(map(_value, values))) for name, values in arguments.vary],
        seeds=arguments.seeds or USUAL_SEEDS,
        seed=arguments.seed,
        only=None if is_search else reference.trials(),
        start="" if is_search else reference.text,
    )


def _show(record: "SearchRecord", result: "events.Ablated") -> None:
    from speaker_platform.corpora.text import printable
    from speaker_platform.reports.ablation_tables import effect_tables, notes_with_caveat

    for table in effect_tables(result):
        print("", printable(table.title), *table.aligned(), sep="\n")
    for note in notes_with_caveat(record, result):
        print(f"\n{printable(note)}")
