"""Show what a search would use of a corpus, without starting one."""

import argparse
import json
from pathlib import Path

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.errors import PlatformError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_corpus_arguments(parser)
    parser.add_argument("--manifest", type=Path, metavar="OUT.csv", help="write a row per usable clip")
    parser.add_argument("--left-out", type=Path, metavar="OUT.csv", help="write every clip left out or label masked")
    parser.add_argument("--skip-audio", action="store_true", help="read only the labels: fast, but finds no bad audio")
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.corpora.loading import load_corpus
    from speaker_platform.corpora.manifest import exclusions, left_out_with_places, manifest, write_csv
    from speaker_platform.corpora.summary import show_corpus, summarise
    from speaker_platform.corpora.validation import keep_usable
    from speaker_platform.home import Home

    home = Home.from_environment()
    corpus = load_corpus(corpus_request(arguments), home, arguments.tasks, needs_a_task=False)
    for path in filter(None, [arguments.manifest, arguments.left_out]):
        if path.suffix.lower() not in (".csv", ".tsv") or path.resolve() in corpus.tables:
            raise PlatformError(f"Will not write {path}: name a .csv or .tsv file that the corpus is not read from.")
    if not arguments.skip_audio:
        from speaker_platform.preparation.cache import check_audio

        corpus = keep_usable(corpus, check_audio(corpus.clips, home))
    if arguments.manifest:
        write_csv(manifest(corpus), arguments.manifest)
    if arguments.left_out:
        write_csv(exclusions(corpus), arguments.left_out)
    if arguments.json:
        listed = {
            "left_out_clips": left_out_with_places(corpus).to_dict("records"),
            "masked_labels": corpus.masked.to_dict("records"),
        }
        print(json.dumps(summarise(corpus) | listed))
    else:
        show_corpus(corpus)
