"""Score a registered model on labelled audio, leaving out the speakers that it trained on."""

import argparse
import json
import sys
from typing import Any

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.predict import add_model_arguments, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_corpus_arguments(parser, is_split=False)
    parser.add_argument("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    request = corpus_request(arguments)

    from speaker_platform.corpora.text import printable
    from speaker_platform.home import Home
    from speaker_platform.prediction.scoring import score

    result = score(load_model(arguments), request, arguments.tasks, Home.from_environment())
    for note in result["notes"]:
        print(f"Note: {printable(note)}", file=sys.stderr)
    if arguments.json:
        print(json.dumps(result))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from speaker_platform.cli.summary import scores_table
    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.corpora.text import counted, printable

    console = plain_console()
    size = f"{counted(result['clips'], 'clip')} of {counted(result['speakers'], 'speaker')}"
    title = printable(f"{result['model']} on {result['corpus']}: {size}")
    if result["speakers_left_out"]:
        title += f", without {counted(result['speakers_left_out'], 'speaker')} heard in training"
    console.print(f"{title}.\n", soft_wrap=True)
    console.print(scores_table(result["scores"]))
    lines = [
        f"The 90% interval of {printable(task)} held {scores['prediction_interval_coverage']:.0%} of the labels."
        for task, scores in result["scores"].items()
        if "prediction_interval_coverage" in scores
    ]
    if unfamiliar := result["unfamiliar_clips"]:
        advice = " `platform adapt` fits the model to such speech." if unfamiliar > result["clips"] / 2 else ""
        lines.append(f"Unlike the training speech: {counted(unfamiliar, 'clip')}.{advice}")
    if silent := result["clips_without_speech"]:
        lines.append(f"Scored here, though `predict` would refuse them for lack of speech: {counted(silent, 'clip')}.")
    if result["synthetic_model"] or result["synthetic_data"]:
        whose = "the model's training" if result["synthetic_model"] else "these"
        lines.append(f"Since {whose} voices are synthetic, the scores say nothing about real speech.")
    if lines:
        console.print("\n" + "\n".join(lines), soft_wrap=True)
