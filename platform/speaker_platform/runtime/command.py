"""Predict speakers' age, gender and so on with a model that `platform export` wrote."""

import argparse
import os
import sys
from collections.abc import Sequence

from speaker_platform.cli.rows import (
    add_grouping_arguments,
    add_output_arguments,
    find_and_describe_inputs,
    give_rows,
    wanted_by,
)
from speaker_platform.cli.terminal import exit_status, print_any_text
from speaker_platform.cli.values import at_least


def main(argv: Sequence[str] | None = None) -> int:
    print_any_text()
    arguments = parse(sys.argv[1:] if argv is None else argv)
    return exit_status(lambda: _run(arguments))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="speaker-runtime", description=__doc__)
    parser.add_argument("model", metavar="MODEL.onnx", help="the exported model")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="audio files, folders, or tables of them")
    add_grouping_arguments(parser)
    add_output_arguments(parser)
    parser.add_argument("--threads", type=at_least(1), metavar="N", help="default: one for each core, and at most 4")
    return parser.parse_args(argv)


def _run(arguments: argparse.Namespace) -> int:
    # NumPy has little to do here, and starting its threads would delay the first answer.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from speaker_platform.runtime.model import Model

    wanted = wanted_by(arguments)
    model = Model(arguments.model, threads=arguments.threads)
    if model.score_warning:
        print(model.score_warning, file=sys.stderr)
    inputs = find_and_describe_inputs(model, arguments)
    return give_rows(model, model.rows_of(inputs, wanted, per_speaker=arguments.per_speaker), arguments)
