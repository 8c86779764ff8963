"""Fill the feature cache ahead of a search. Running it again goes on where it stopped."""

import argparse

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.search import add_hardware_arguments, hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--space", metavar="NAME|FILE", help="prepare what this space needs (default: the corpus's)")
    add_hardware_arguments(parser)
    add_corpus_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    import uuid

    from speaker_platform.cli.streams import output_to
    from speaker_platform.corpora.usable import keep_usable
    from speaker_platform.home import Home
    from speaker_platform.preparation.cache import ClipCache
    from speaker_platform.preparation.filling import fill
    from speaker_platform.search.planning import plan_search
    from speaker_platform.search.pretrained import left_out_lines, unavailable_branches
    from speaker_platform.search.request import SearchRequest
    from speaker_platform.search.workers.runtime import configure_ray, ray_session
    from speaker_platform.spaces.checks import needed_extractions

    home, limits = Home.from_environment(), hardware(arguments)
    plan = plan_search(SearchRequest(corpus_request(arguments), space=arguments.space, tasks=arguments.tasks), home)
    dropped = unavailable_branches(plan.space, plan.corpus.tasks)
    for line in left_out_lines(dropped):
        print(line)
    extractions = needed_extractions(plan.space.without(dropped), plan.corpus.tasks)
    cache = ClipCache(plan.corpus.clips, extractions, home)
    if batches := cache.missing_batches():
        configure_ray()
        with output_to(home.cache / "prepare.log") as terminal, ray_session(limits, uuid.uuid4().hex) as files:
            fill(
                batches, files, lambda line: print(line, file=terminal, flush=True), cpus=limits.cpus, gpus=limits.gpus
            )
    corpus = keep_usable(plan.corpus, cache.checks())
    print(*corpus.notes, sep="\n", end="\n" * bool(corpus.notes))
    decoded = sum(batch.size for batch in batches)
    print(f"{len(corpus.clips):,} clips are ready for the space {plan.space.source}; {decoded:,} were decoded now.")
