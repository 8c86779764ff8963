"""List the cached features and downloaded models, or remove some."""

import argparse

from speaker_platform.cli.values import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prune", action="store_true", help="remove them, sparing what running commands use")
    parser.add_argument("--idle-days", type=at_least(0), default=0, metavar="N", help="only those unused for N days")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.preparation.shards import feature_entries
    from speaker_platform.tracking.kept_models import kept_models

    home = Home.from_environment()
    entries = [entry for entry in feature_entries(home) + kept_models(home) if entry.idle_days >= arguments.idle_days]
    for entry in entries:
        if not arguments.prune:
            fate = f"{entry.idle_days:.0f} days idle"
        elif entry.remove():
            fate = "removed"
        else:
            fate = "in use"
        print(f"{entry.size / 1e6:10,.1f} MB  {fate:14}{entry.settings}")
    left = sum(entry.size for entry in feature_entries(home) + kept_models(home))
    print(f"{left / 1e6:10,.1f} MB  in {home.cache}")
