"""Delete searches or model versions. It shows what would go, and asks first."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.tracking.deletion_plan import Deletion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="+", metavar="SEARCH|MODEL", help="a search's name, or a version such as models:/timit/3")
    add("--with-champion", action="store_true", help="do not spare the champion, or a version with any other alias")
    asking = parser.add_mutually_exclusive_group().add_argument
    asking("--yes", "-y", action="store_true", help="do not ask")
    asking("--dry-run", action="store_true", help="only show what would go")


def run(arguments: argparse.Namespace) -> None:
    from rich.filesize import decimal

    from speaker_platform.corpora.text import printable
    from speaker_platform.home import Home
    from speaker_platform.tracking.deletion import delete
    from speaker_platform.tracking.deletion_plan import freed_bytes, plan_deletions
    from speaker_platform.tracking.store import Store

    store = Store(Home.from_environment())
    with store.connected(only_to_read=arguments.dry_run) as client:
        plan = partial(plan_deletions, store, client, arguments.targets, with_champion=arguments.with_champion)
        deletions = plan()
        changed = [folder for deletion in deletions for folder in deletion.changed_folders]
        for folder in changed:
            if folder.is_running():
                raise PlatformError(f"the search {folder.name} is running; first: platform stop {folder.name}")
        print(printable(f"Home:  {store.home.root}"))
        print(printable(f"Store: {store.public_uri}"))
        for deletion in deletions:
            for line in _describe(deletion):
                print(printable(line))
        freed = decimal(sum(freed_bytes(store, client, deletion) for deletion in deletions))
        print(f"This frees about {freed}, and cannot be undone.", flush=True)
        if arguments.dry_run:
            return
        if not (arguments.yes or _is_confirmed()):
            raise PlatformError("nothing was deleted. To delete without being asked, add --yes.")
        delete(store, client, deletions, plan)
    print("Deleted.")


def _describe(deletion: "Deletion") -> Iterator[str]:
    from speaker_platform.corpora.text import counted

    for folder in deletion.named_folders:
        yield f"Goes:  the search {folder.name}, with its journal, weights and predictions"
    if deletion.run_ids:
        yield f"Goes:  {counted(len(deletion.run_ids), 'MLflow run')} of {deletion.search}"
    for version in deletion.versions:
        aliases = "".join(f", and with it models:/{version.name}@{alias}" for alias in version.aliases)
        yield f"Goes:  {version.uri}{aliases}"
    if deletion.is_whole_search:
        for version, reason in deletion.spared.items():
            yield f"Stays: {version.uri} and the run that holds it, because {reason}"
    elif deletion.named_folders:
        yield f"Stays: the rest in MLflow, because {deletion.kept_folders[0].name} is a copy of the same search"


def _is_confirmed() -> bool:
    try:
        return input("Delete? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print()
        return False
