"""Stop a running search. It can be resumed."""

import argparse
import time

from speaker_platform.errors import PlatformError

_PATIENCE_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.record.folder import SearchFolder
    from speaker_platform.record.journal import JournalReader

    folder = SearchFolder.existing(Home.from_environment(), arguments.name)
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
