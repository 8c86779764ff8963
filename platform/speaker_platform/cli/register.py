"""Register any finished trial as a model version."""

import argparse
import shlex

from speaker_platform.cli.search import add_hardware_arguments, hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trial", metavar="RUN", help="a trial's MLflow run ID, or SEARCH/NUMBER")
    add_hardware_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.cli.progress import plain_console
    from speaker_platform.cli.running import working_on
    from speaker_platform.cli.summary import print_model
    from speaker_platform.home import Home
    from speaker_platform.search.planning import reopen_search
    from speaker_platform.search.references import find_trial

    home = Home.from_environment()
    record, trial = find_trial(arguments.trial, home)
    plan, again = (
        reopen_search(record.name, home, hardware(arguments)),
        shlex.join(["platform", "register", arguments.trial]),
    )
    with working_on(plan, home, started=None, resume=again) as session:
        from speaker_platform.search.reopening import register_trial

        model = register_trial(plan, session, trial.number)
    print_model(session.journal.record, model, plain_console())
