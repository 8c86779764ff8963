"""Stop a running search. It can be resumed."""

import argparse
import time

from speaker_platform.errors import PlatformError

_PATIENCE_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="SEARCH", help="a search, or one of its trials or models")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.record.journal import JournalReader
    from speaker_platform.tracking.resolving import resolve

    folder = resolve(arguments.name, Home.from_environment()).folder
    if not folder.is_running():
        print(f"{folder.name} is not running.")
        return
    folder.stop_request.touch()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while folder.is_running():
        if time.monotonic() > deadline:
            raise PlatformError(f"{folder.name} has not stopped after {_PATIENCE_SECONDS} s; see {folder.log}")
        time.sleep(0.2)
    corpus = JournalReader(folder).read().settings.corpus["name"]
    print(f"Stopped. To resume: platform search {corpus} --name {folder.name}")
