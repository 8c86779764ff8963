"""Train one config: a logged trial again, or a file on a corpus."""

import argparse
import json
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.search import add_hardware_arguments, hardware
from speaker_platform.cli.values import at_least
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.home import Home
    from speaker_platform.search.request import SearchRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "config",
        metavar="TRIAL|FILE",
        help="such as first/3, a search or model for its best trial, or a config file",
    )
    add("--name", help="names the search of one trial that this makes")
    add("--model-name", metavar="NAME", help="register the model under this name")
    add("--seed", type=at_least(0), metavar="N", help="default: the logged trial's own")
    add("--json", action="store_true", help="print only the result, as JSON")
    add_hardware_arguments(parser)
    add_corpus_arguments(parser, required=False)


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    from speaker_platform.cli.running import run_search
    from speaker_platform.home import Home
    from speaker_platform.search.planning import plan_search
    from speaker_platform.spaces.checks import is_single_point

    home = Home.from_environment()
    request = _from_file(arguments) if Path(arguments.config).is_file() else _from_trial(arguments, home)
    plan = plan_search(
        replace(request, name=arguments.name, seed=arguments.seed, trials=1, hardware=hardware(arguments)), home
    )
    if not is_single_point(plan.space):
        raise PlatformError(f"{arguments.config} has distributions or branches: use `platform search --space`")
    resume = shlex.join(["platform", "search", plan.settings.corpus["name"], "--name", plan.folder.name])
    result = run_search(plan, home=home, started=time.time(), resume=resume, quiet=arguments.json)
    if arguments.json:
        print(json.dumps(result))


def _from_file(arguments: argparse.Namespace) -> "SearchRequest":
    from speaker_platform.search.request import SearchRequest

    if arguments.corpus is None:
        raise PlatformError(f"say which corpus to train on, as in `platform train {arguments.config} timit`")
    corpus = corpus_request(arguments)
    return SearchRequest(corpus, space=arguments.config, tasks=arguments.tasks, model_name=arguments.model_name)


def _from_trial(arguments: argparse.Namespace, home: "Home") -> "SearchRequest":
    from dataclasses import replace

    from speaker_platform.search.request import repeat_request
    from speaker_platform.search.user_files import stored_files
    from speaker_platform.tracking.resolving import resolve

    reference = resolve(arguments.config, home, wanted="trial")
    request = repeat_request(reference.record, reference.best_trial(), same_seed=arguments.seed is None)
    request = replace(request, user_files=stored_files(reference.folder))
    if arguments.corpus is not None:
        request = replace(request, corpus=corpus_request(arguments), model_name=None)
    elif arguments.data:
        raise PlatformError(f"with --data, name the corpus too: `platform train {arguments.config} CORPUS --data PATH`")
    return replace(
        request, tasks=arguments.tasks or request.tasks, model_name=arguments.model_name or request.model_name
    )
