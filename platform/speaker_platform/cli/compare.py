"""Say whether two searches or models really differ on their test speakers."""

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speaker_platform.home import Home
    from speaker_platform.reports.comparison import Contender


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("a", "b"):
        parser.add_argument(name, metavar=name.upper(), help="a search, or a model such as models:/timit/3")
    parser.add_argument(
        "--unrelated-speaker-ids",
        action="store_true",
        help="equal speaker IDs in the two searches are different people",
    )
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.reports.comparison import compare

    home = Home.from_environment()
    a, b = _contender(arguments.a, home), _contender(arguments.b, home)
    result = compare(a, b, home, unrelated_ids=arguments.unrelated_speaker_ids)
    if arguments.json:
        print(json.dumps(result))
    else:
        _show(result)


def _contender(label: str, home: "Home") -> "Contender":
    from speaker_platform.reports.comparison import Contender
    from speaker_platform.tracking.resolving import resolve

    reference = resolve(label, home, wanted="either")
    return Contender(label, reference.folder, reference.record, reference.model())


def _show(result: dict[str, Any]) -> None:
    from rich.table import Table

    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.reports.rendering import format_metric

    table = Table("task", "metric", "A", "B", "A - B", "95% interval", "speakers", "", box=None, pad_edge=False)
    for task, each in result["tasks"].items():
        values = (format_metric(each["metric"], each[key]) for key in ("a", "b", "difference"))
        interval = " to ".join(format_metric(each["metric"], end) for end in each["interval"] or ())
        verdict = f"{each['better'].upper()} is better" if each["better"] else "no difference shown"
        table.add_row(task, each["metric"], *values, interval or "too few speakers", str(each["speakers"]), verdict)
    console = plain_console()
    console.print(f"A: {result['a']}\nB: {result['b']}\n")
    console.print(table)
    console.print("\nOn the test clips that both were scored on; the intervals come from resampling speakers.")
    if not result["unseen_speakers"]:
        console.print("Training has SEEN these speakers.")
    if result["synthetic"]:
        console.print("Synthetic voices: these scores say nothing about real speech.")
