"""List the registered models, or choose a champion by hand."""

import argparse
import json
import shlex
from collections.abc import Iterator
from typing import Any

from speaker_platform.cli.values import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list with one object per version")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    promote = actions.add_parser("promote", help="make a version the champion, and keep searches from moving it")
    promote.add_argument("name", metavar="NAME")
    promote.add_argument("version", type=at_least(1), metavar="VERSION")
    actions.add_parser("unpin", help="let searches move the champion again").add_argument("name", metavar="NAME")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.tracking.store import Store
    from speaker_platform.tracking.versions import list_versions, promote, unpin

    store = Store(Home.from_environment())
    if arguments.action == "promote":
        name, before = arguments.name, promote(store, arguments.name, arguments.version)
        was = f" (it was version {before})" if before not in (None, str(arguments.version)) else ""
        print(f"models:/{name}@champion is version {arguments.version}{was}, and no search will move it.")
        print(f"To hand it back to searches: platform models unpin {name}")
    elif arguments.action == "unpin":
        version = unpin(store, arguments.name)
        print(f"models:/{arguments.name}@champion stays version {version} until a search does better.")
    elif arguments.json:
        print(json.dumps(list_versions(store)))
    else:
        _show(list_versions(store))
        print(f"\nFor MLflow's own tools: export MLFLOW_TRACKING_URI={shlex.quote(store.public_uri)}")


def _show(versions: list[dict[str, Any]]) -> None:
    from rich.table import Column, Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.corpora.text import printable
    from speaker_platform.reports.rendering import format_metric

    headings = ("model", "", "search", "role", "tasks", "held out", "speakers", "")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for each in versions:
        standing = ", ".join(word for word in ("champion", "pinned") if each[word])
        score = f"{each['objective']} {format_metric(each['objective'], each['held_out'])}"
        cells = [each["uri"], standing, each["search"], each["role"], ", ".join(each["tasks"]), score]
        table.add_row(*map(printable, [*cells, str(each["speakers"]), "; ".join(_caveats(each))]))
    plain_console().print(table if versions else "No models yet. Try: platform search demo")


def _caveats(version: dict[str, Any]) -> Iterator[str]:
    if version["synthetic"]:
        yield "synthetic"
    if version["misscored"]:
        yield "wrong score (normalize: speaker)"
    if not version["unseen_speakers"]:
        yield "seen speakers"
    if tasks := version["not_shown_to_beat_baseline"]:
        yield f"not shown to beat the baseline: {', '.join(tasks)}"
