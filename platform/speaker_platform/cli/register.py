"""Register any finished trial as a model version."""

import argparse
import shlex

from speaker_platform.cli.search import add_hardware_arguments, hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trial", metavar="TRIAL", help="such as first/3 or a run ID, or a search for its best trial")
    add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.cli.running import working_on
    from speaker_platform.cli.summary import print_model
    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.home import Home
    from speaker_platform.search.planning import reopen_search
    from speaker_platform.tracking.resolving import resolve

    home = Home.from_environment()
    reference = resolve(arguments.trial, home, wanted="trial")
    trial = reference.best_trial()
    plan = reopen_search(reference.folder.name, home, hardware(arguments))
    again = shlex.join(["platform", "register", arguments.trial])
    with working_on(plan, home, started=None, resume=again) as session:
        from speaker_platform.search.reopening import register_trial

        model = register_trial(plan, session, trial.number)
    print_model(session.journal.record, model, plain_console())
