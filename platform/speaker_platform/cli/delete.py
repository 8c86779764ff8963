"""Delete searches or model versions. It shows what would go, and asks first."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.tracking.deletion_plan import Deletion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="+", metavar="NAME|MODEL", help="a search's name, or a version such as models:/timit/3")
    add("--with-champion", action="store_true", help="do not spare the champion, or a version with any other alias")
    asking = parser.add_mutually_exclusive_group().add_argument
    asking("--yes", "-y", action="store_true", help="do not ask")
    asking("--dry-run", action="store_true", help="only show what would go")


def run(arguments: argparse.Namespace) -> None:
    from rich.filesize import decimal

    from speaker_platform.corpora.text import printable
    from speaker_platform.home import Home
    from speaker_platform.tracking.deletion import delete
    from speaker_platform.tracking.deletion_plan import plan_deletions
    from speaker_platform.tracking.store import Store

    store = Store(Home.from_environment())
    with store.connected(only_to_read=arguments.dry_run) as client:
        deletions = plan_deletions(store, client, arguments.targets, with_champion=arguments.with_champion)
        for line in (line for deletion in deletions for line in _describe(deletion)):
            print(printable(line))
        freed = decimal(sum(deletion.freed_bytes for deletion in deletions))
        print(f"This frees about {freed}, and cannot be undone.", flush=True)
        if arguments.dry_run:
            return
        if not (arguments.yes or _is_confirmed()):
            raise PlatformError("nothing was deleted. To delete without being asked, add --yes.")
        delete(store, client, deletions)
    print("Deleted.")


def _describe(deletion: "Deletion") -> Iterator[str]:
    from speaker_platform.corpora.text import counted

    if deletion.is_whole_search:
        yield f"Goes:  the search {deletion.search}, with its journal, weights and predictions"
    if deletion.run_ids:
        yield f"Goes:  {counted(len(deletion.run_ids), 'MLflow run')} of {deletion.search}"
    for version in deletion.versions:
        aliases = "".join(f", and with it models:/{version.name}@{alias}" for alias in version.aliases)
        yield f"Goes:  {version.uri}{aliases}"
    if deletion.is_whole_search:
        for version in deletion.spared:
            if version.model:
                reason = f"it is {' and '.join(version.aliases)}; --with-champion deletes it too"
            else:
                reason = "it was registered by hand"
            yield f"Stays: {version.uri} and the run that holds it, because {reason}"


def _is_confirmed() -> bool:
    try:
        return input("Delete? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False
