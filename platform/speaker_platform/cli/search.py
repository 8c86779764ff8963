"""Search for the best model of a corpus, and register it."""

import argparse
import json
import shlex
import sys
import time
from typing import TYPE_CHECKING, Any

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request, data_paths
from speaker_platform.cli.values import at_least, duration, milliseconds, size
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.search.request import SearchRequest
    from speaker_platform.search.workers.runtime import Hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add("--space", metavar="NAME|FILE", help="what to search over; `platform spaces` lists the built-in ones")
    add("--trials", type=at_least(1), metavar="N", help="trials in total, counting those of earlier runs")
    add("--time", type=duration, metavar="10m", help="time in total, preparation included (default: 20m)")
    add(
        "--objective",
        metavar="METRIC",
        help="such as age_mae or latency; several with commas (default: relative_error)",
    )
    add("--name", help="names the search; giving the name again resumes or extends it")
    add("--model-name", metavar="NAME", help="register the model under this name (default: the corpus's)")
    add("--seed", type=at_least(0), metavar="N", help="for sampling and training; never changes the split (default: 0)")
    add("--max-model-size", type=size, metavar="50MB", help="register no more weights than this, encoders included")
    add("--max-latency", type=milliseconds, metavar="20ms", help="the most time for a 5 s clip on one core")
    add(
        "--start-from", metavar="SEARCH", help="first try the best configs of another search, or a trial's or a model's"
    )
    add("--test-on", action="append", metavar="CORPUS[=PATH]", help="also score the winner on another corpus")
    add("--json", action="store_true", help="print only the result, as JSON")
    add_hardware_arguments(parser)
    add_corpus_arguments(parser)
    # No option sets this. `to_head` does, for a command that it sends to a cluster.
    parser.set_defaults(laptop_configs=())


def add_hardware_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--gpus", type=at_least(0), metavar="N", help="use at most N GPUs (default: all)")
    add("--cpus", type=at_least(1), metavar="N", help="use at most N cores (default: all)")
    add("--memory", type=size, metavar="4GB", help="hold at most this much of the features on each machine or GPU")


def hardware(arguments: argparse.Namespace) -> "Hardware":
    from speaker_platform.search.workers.runtime import Hardware

    return Hardware(cpus=arguments.cpus, gpus=arguments.gpus, memory=arguments.memory)


def run(arguments: argparse.Namespace) -> int:
    import psutil

    from speaker_platform.cli.running import run_search
    from speaker_platform.home import Home
    from speaker_platform.search.planning import plan_companion, plan_search

    home, request = Home.from_environment(), search_request(arguments)
    plan = plan_search(request, home)
    resume = shlex.join(["platform", *sys.argv[1:], *([] if arguments.name else ["--name", plan.folder.name])])
    options: dict[str, Any] = {"home": home, "resume": resume, "quiet": arguments.json}
    result = run_search(plan, started=psutil.Process().create_time(), **options)
    if companion := plan.space.plan.companion:
        try:
            following = plan_companion(plan, companion, home)
        except PlatformError as reason:
            print(f"The {companion.name} part of the recipe is left out: {reason}", file=sys.stderr)
        else:
            result["companion"] = run_search(following, started=time.time(), **options)
    if arguments.json:
        print(json.dumps(result))
    return 0


def search_request(arguments: argparse.Namespace) -> "SearchRequest":
    from speaker_platform.corpora.request import CorpusRequest
    from speaker_platform.record.settings import StartingPoint
    from speaker_platform.search.request import SearchRequest

    corpus, others = corpus_request(arguments), []
    for text in arguments.test_on or ():
        name, _, path = text.partition("=")
        data = data_paths(name.lower(), [path] if path else [])
        others.append(CorpusRequest(name=name.lower(), data=data, unrelated_speaker_ids=corpus.unrelated_speaker_ids))
    return SearchRequest(
        corpus=corpus,
        name=arguments.name,
        space=arguments.space,
        tasks=arguments.tasks,
        objectives=arguments.objective and [name.strip() for name in arguments.objective.split(",")],
        seed=arguments.seed,
        model_name=arguments.model_name,
        max_model_bytes=arguments.max_model_size,
        max_latency_ms=arguments.max_latency,
        start_from=arguments.start_from,
        laptop_configs=[StartingPoint.model_validate(each) for each in arguments.laptop_configs],
        trials=arguments.trials,
        seconds=arguments.time,
        test_on=others or None,
        hardware=hardware(arguments),
    )
