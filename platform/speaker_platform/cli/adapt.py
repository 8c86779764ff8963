"""Make a new version of a model from a few labelled speakers, and say whether it is better on them."""

import argparse
import json
import sys
from typing import Any

from speaker_platform.cli.corpus_options import add_corpus_arguments, corpus_request
from speaker_platform.cli.predict import add_model_arguments, load_model

_COLUMNS = {
    "before": "as it was",
    "new_speakers_alone": "new speakers alone",
    "without_unlabelled": "without --unlabelled",
    "adapted": "adapted",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_corpus_arguments(parser, is_split=False)
    add = parser.add_argument
    add(
        "--unlabelled", action="append", metavar="AUDIO", help="files, folders or tables to learn from by pseudo-labels"
    )
    add("--model-name", metavar="NAME", help="register it under this name (default: the model's own)")
    add("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.corpora.text import printable
    from speaker_platform.errors import PlatformError
    from speaker_platform.home import Home
    from speaker_platform.prediction.inputs import find_inputs
    from speaker_platform.record.folder import check_name

    def tell(text: str) -> None:
        print(printable(text), file=sys.stderr)

    request, home = corpus_request(arguments), Home.from_environment()
    unlabelled = find_inputs(arguments.unlabelled or [], home)
    if unlabelled.note:
        tell(unlabelled.note)
    if arguments.unlabelled and all(clip.problem for clip in unlabelled.clips):
        first = f": {unlabelled.clips[0].path}: {unlabelled.clips[0].problem}" if unlabelled.clips else ""
        raise PlatformError(printable(f"--unlabelled names no audio that can be read{first}"))

    from speaker_platform.prediction.adapting import adapt

    model = load_model(arguments)
    name = check_name("model name", arguments.model_name or model.card.name)
    result = adapt(model, request, home, tasks=arguments.tasks, unlabelled=unlabelled.clips, name=name, tell=tell)
    if arguments.json:
        print(json.dumps(result))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from rich.table import Table

    from speaker_platform.cli.terminal import plain_console
    from speaker_platform.corpora.text import counted, printable
    from speaker_platform.prediction.adapting import BETTER, WORSE
    from speaker_platform.reports.rendering import format_metric

    console, tasks = plain_console(), result["tasks"]
    shown = [key for key in _COLUMNS if key in next(iter(tasks.values()))]
    table = Table("task", "metric", box=None, pad_edge=False)
    for heading in [*(_COLUMNS[key] for key in shown), "gain, 95% interval"]:
        table.add_column(heading, justify="right")
    table.add_column("verdict")
    for task, each in tasks.items():
        metric = each["metric"]
        gain = " to ".join(format_metric(metric, end) for end in each["gain_interval"])
        scores = (format_metric(metric, each[key]) for key in shown)
        table.add_row(printable(task), metric, *scores, gain, each["verdict"])
    speakers = f"{counted(result['speakers'], 'speaker')} of {result['corpus']}"
    console.print(printable(f"{result['adapted_from']} on {speakers}, by {result['protocol']}:") + "\n", soft_wrap=True)
    console.print(table)
    if result["synthetic"]:
        console.print("Synthetic voices took part, so these say nothing about real speech.")

    uri, verdicts = result["model"], {each["verdict"] for each in tasks.values()}
    _, name, version = uri.split("/")
    standing = f", now models:/{name}@champion." if result["champion"] else ". The champion stays."
    console.print(f"\nRegistered {uri}{standing}", soft_wrap=True)
    if WORSE in verdicts:
        console.print("It is worse at a task. Keep the old model, or name the other tasks with --tasks.")
    elif BETTER not in verdicts:
        console.print("It is not shown to be better. Its intervals and probabilities are calibrated on these speakers.")
    commands = [f"platform predict {uri} FILE.wav"]
    if not result["champion"] and BETTER in verdicts and WORSE not in verdicts:
        commands.append(f"platform models promote {name} {version}")
    console.print("\n  ".join(["\nNext:", *commands]), soft_wrap=True)
