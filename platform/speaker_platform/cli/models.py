"""List the registered models, or choose a champion by hand."""

import argparse
import json
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from speaker_platform.cli.values import at_least

if TYPE_CHECKING:
    from speaker_platform.tracking.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list with one object per version")
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    promote = actions.add_parser("promote", help="make a version the champion, and keep searches from moving it")
    promote.add_argument("name", metavar="MODEL", help="a version such as models:/timit/3, or a search for its winner")
    promote.add_argument("version", nargs="?", type=at_least(1), metavar="VERSION", help="if MODEL is a model's name")
    actions.add_parser("unpin", help="let searches move the champion again").add_argument("name", metavar="MODEL")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.tracking.store import Store
    from speaker_platform.tracking.versions import list_versions, promote, unpin

    store = Store(Home.from_environment())
    if arguments.action == "promote":
        name, version = _name_and_version(arguments.name, arguments.version, store)
        before = promote(store, name, version)
        was = f" (it was version {before})" if before not in (None, str(version)) else ""
        print(f"models:/{name}@champion is version {version}{was}, and no search will move it.")
        print(f"To hand it back to searches: platform models unpin {name}")
    elif arguments.action == "unpin":
        name = _model_name(arguments.name, store)
        print(f"models:/{name}@champion stays version {unpin(store, name)} until a search does better.")
    elif arguments.json:
        print(json.dumps(list_versions(store)))
    else:
        _show(list_versions(store))
        print(f"\nFor MLflow's own tools: export MLFLOW_TRACKING_URI={shlex.quote(store.public_uri)}")


def _name_and_version(model: str, number: int | None, store: "Store") -> tuple[str, int]:
    from speaker_platform.tracking.lookup import version_at

    if number is not None:
        return _model_name(model, store), number
    with store.connected(only_to_read=True) as client:
        version = version_at(client, _version_uri(model, store))
    return version.name, int(version.version)


def _model_name(model: str, store: "Store") -> str:
    """Does not look the version up, since a model's name may have no champion."""
    return re.split("[/@]", _version_uri(model, store).removeprefix("models:/"))[0]


def _version_uri(model: str, store: "Store") -> str:
    from speaker_platform.tracking.resolving import resolve

    return resolve(model, store.home, wanted="model").version_uri()


def _show(versions: list[dict[str, Any]]) -> None:
    from rich.table import Column, Table

    from speaker_platform.cli.terminal import plain_console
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
