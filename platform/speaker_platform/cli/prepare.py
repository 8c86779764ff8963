"""Fill the feature cache ahead of a search. Running it again goes on where it stopped."""

import argparse
from typing import TYPE_CHECKING

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.search import add_hardware_arguments, hardware

if TYPE_CHECKING:
    from speaker_platform.home import Home
    from speaker_platform.search.planning import Plan
    from speaker_platform.search.workers.runtime import Hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--space", metavar="NAME|FILE", help="prepare what this space needs (default: the corpus's)")
    add_hardware_arguments(parser)
    add_corpus_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.home import Home
    from speaker_platform.scratch import scratch_folder
    from speaker_platform.search.planning import plan_search
    from speaker_platform.search.request import SearchRequest

    home = Home.from_environment()
    plan = plan_search(SearchRequest(corpus_request(arguments), space=arguments.space, tasks=arguments.tasks), home)
    # From a copy, so that editing a user's file meanwhile cannot put other numbers under its key in the cache.
    with scratch_folder(home.scratch) as scratch, plan.user_files.copy_to(scratch).in_use():
        _prepare(plan, home, hardware(arguments))


def _prepare(plan: "Plan", home: "Home", limits: "Hardware") -> None:
    import uuid

    from speaker_platform.cli.streams import output_to
    from speaker_platform.corpora.validation import keep_usable
    from speaker_platform.preparation.cache import ClipCache
    from speaker_platform.preparation.filling import fill
    from speaker_platform.search.pretrained import left_out_lines, unavailable_branches
    from speaker_platform.spaces.checks import needed_extractions
    from speaker_trainers.features.extraction import origin_of

    dropped = unavailable_branches(plan.space, plan.corpus.tasks)
    for line in left_out_lines(dropped):
        print(line)
    extractions = needed_extractions(plan.space.without(dropped), plan.corpus.tasks)
    home.cache.mkdir(exist_ok=True)
    with output_to(home.cache / "prepare.log") as terminal:
        # Ray is imported here, where it cannot reach the terminal.
        from speaker_platform.search.workers.devices import ClusterAccess

        def say(line: str) -> None:
            print(line, file=terminal, flush=True)

        with ClusterAccess(limits, uuid.uuid4().hex, say) as cluster:
            origin = origin_of([], "float32")
            if any(each.uses_encoder for each in extractions):
                # One GPU tells the precision. The others are asked for only if the cache turns out to lack something.
                cluster.devices.survey(most_gpus_to_ask_for=1)
                origin = origin_of(extractions, cluster.devices.precision())
            cache = ClipCache(plan.corpus.clips, extractions, home, origin)
            if batches := cache.missing_batches():
                fill(batches, cluster.files, say, cluster.devices.for_preparation(batches))
    corpus = keep_usable(plan.corpus, cache.checks())
    for note in corpus.notes:
        print(note)
    decoded = sum(batch.size for batch in batches)
    print(f"{len(corpus.clips):,} clips are ready for the space {plan.space.source}; {decoded:,} were decoded now.")
