"""Search for the best model of a corpus, and register it."""

import argparse
import json
import shlex
import sys
from typing import TYPE_CHECKING

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request, data_paths
from speaker_platform.cli.values import at_least, duration
from speaker_platform.errors import PlatformError, Unresumable

if TYPE_CHECKING:
    from speaker_platform.search.request import SearchRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add("--space", metavar="NAME|FILE", help="what to search over; `platform spaces` lists the built-in ones")
    add("--trials", type=at_least(1), metavar="N", help="trials in total, counting those of earlier runs")
    add("--time", type=duration, metavar="10m", help="time in total, preparation included (default: 20m)")
    add("--objective", metavar="METRIC", help="such as age_mae; several with commas (default: relative_error)")
    add("--name", help="names the search; giving the name again resumes or extends it")
    add("--model-name", metavar="NAME", help="register the model under this name (default: the corpus's)")
    add("--seed", type=at_least(0), metavar="N", help="for sampling and training; never changes the split (default: 0)")
    add("--test-on", action="append", metavar="CORPUS[=PATH]", help="also score the winner on another corpus")
    add("--json", action="store_true", help="print only the result, as JSON")
    add_hardware_arguments(parser)
    add_corpus_arguments(parser)


def add_hardware_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--gpus", type=at_least(0), metavar="N", help="use at most N GPUs (default: all)")
    add("--cpus", type=at_least(1), metavar="N", help="use at most N cores (default: all)")


def run(arguments: argparse.Namespace) -> int:
    from speaker_platform.home import Home
    from speaker_platform.search.planning import plan_search

    home, request = Home.from_environment(), search_request(arguments)
    plan = plan_search(request, home)

    from speaker_platform.cli.progress import plain_console, showing_progress
    from speaker_platform.cli.streams import output_to
    from speaker_platform.cli.summary import print_summary
    from speaker_platform.reports.outcome import outcome
    from speaker_platform.search.opening import open_search

    with open_search(plan) as journal:
        try:
            with output_to(plan.folder.log) as terminal, showing_progress(plan.folder, terminal):
                from speaker_platform.search.driver import drive
                from speaker_platform.search.session import Session

                session = Session(journal, home, request.hardware)
                with session.running():
                    drive(plan, session)
        except (KeyboardInterrupt, SystemExit):
            print(f"Stopped. To resume: {_resume_command(arguments, plan.folder.name)}", file=sys.stderr)
            return 130
        except (PlatformError, OSError) as error:
            if isinstance(error, Unresumable):
                raise
            raise PlatformError(
                f"{error}\nOnce that is put right: {_resume_command(arguments, plan.folder.name)}"
            ) from error
    if arguments.json:
        print(json.dumps(outcome(journal.record)))
    else:
        print_summary(journal.record, plain_console())
    return 0


def search_request(arguments: argparse.Namespace) -> "SearchRequest":
    from speaker_platform.corpora.request import CorpusRequest
    from speaker_platform.search.request import SearchRequest
    from speaker_platform.search.workers.runtime import Hardware

    corpus, others = corpus_request(arguments), []
    for text in arguments.test_on or ():
        name, _, path = text.partition("=")
        data = data_paths(name.lower(), [path] if path else [])
        others.append(CorpusRequest(name=name.lower(), data=data))
    return SearchRequest(
        corpus=corpus,
        name=arguments.name,
        space=arguments.space,
        tasks=arguments.tasks,
        objectives=arguments.objective and [name.strip() for name in arguments.objective.split(",")],
        seed=arguments.seed,
        model_name=arguments.model_name,
        trials=arguments.trials,
        seconds=arguments.time,
        test_on=others,
        hardware=Hardware(cpus=arguments.cpus, gpus=arguments.gpus),
    )


def _resume_command(arguments: argparse.Namespace, name: str) -> str:
    return shlex.join(["platform", *sys.argv[1:], *([] if arguments.name else ["--name", name])])
