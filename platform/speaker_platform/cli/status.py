"""List searches, or show one and follow it while it runs."""

import argparse
import json
import sys
import time
from typing import TYPE_CHECKING

from speaker_platform.cli.values import clock

if TYPE_CHECKING:
    from speaker_platform.record.folder import SearchFolder
    from speaker_platform.record.state import SearchRecord


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="SEARCH", help="a search, or one of its trials or models")
    parser.add_argument("--json", action="store_true", help="print the state now, as JSON")


def run(arguments: argparse.Namespace) -> int:
    from speaker_platform.cli.progress import follow
    from speaker_platform.cli.summary import print_summary
    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.home import Home
    from speaker_platform.record.folder import SearchFolder
    from speaker_platform.record.journal import JournalReader
    from speaker_platform.reports.outcome import outcome
    from speaker_platform.tracking.resolving import resolve

    home = Home.from_environment()
    if arguments.name is None:
        _list(SearchFolder.all(home), as_json=arguments.json)
        return 0
    folder = resolve(arguments.name, home).folder
    if not arguments.json and folder.is_running():

        def wait_for_end(seconds: float) -> bool:
            time.sleep(seconds)
            return not folder.is_running()

        follow(folder, sys.stderr, wait_for_end)
    record = JournalReader(folder).read()
    state = _state(folder, record)
    if arguments.json:
        print(json.dumps({**outcome(record), "state": state}))
        return 0
    print_summary(record, plain_console())
    if state == "finished":
        return 0
    if state == "failed" and record.closed:
        print(f"\nThe search failed: {record.closed.reason}")
    else:
        print(f"\nThe search was {state}.")
    print(f"To resume: platform search {record.settings.corpus['name']} --name {record.name}")
    return 1 if state == "failed" else 0


def _state(folder: "SearchFolder", record: "SearchRecord") -> str:
    if folder.is_running():
        return "running"
    return record.closed.outcome if record.closed else "interrupted"


def _list(folders: "list[SearchFolder]", *, as_json: bool) -> None:
    from rich.table import Table

    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.errors import PlatformError
    from speaker_platform.record.journal import JournalReader
    from speaker_platform.reports.outcome import outcome

    searches = []
    for folder in folders:
        try:
            record = JournalReader(folder).read()
            searches.append({**outcome(record), "state": _state(folder, record)})
        except PlatformError as error:
            print(f"warning: {error}", file=sys.stderr)
    if as_json:
        print(json.dumps(searches))
        return
    table = Table("search", "state", "trials", "time", "model", "", box=None, pad_edge=False)
    for each in searches:
        trials, kind = str(sum(each["trials"].values())), "synthetic" if each["synthetic"] else ""
        table.add_row(each["search"], each["state"], trials, clock(each["seconds"]), each["model"] or "", kind)
    plain_console().print(table if searches else "No searches yet. Try: platform search demo")
