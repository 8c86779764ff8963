"""The options and the output that `platform predict` and the light runtime's command have in common."""

import argparse
import csv
import io
import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.cli.terminal import plain_console
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.prediction.answering import LoadedModel
    from speaker_platform.prediction.inputs import Inputs
    from speaker_trainers.inference.recordings import Wanted
    from speaker_trainers.inference.rows import Row


def add_grouping_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--per-speaker", action="store_true", help="by a table's speaker column, or by the folder that a file lies in")
    add("--mix-channels", action="store_true", help="one row for a file even if its channels hold different people")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--segments", action="store_true", help="a timeline: a row for each stretch of one voice")
    output = parser.add_mutually_exclusive_group().add_argument
    output("--json", action="store_true", help="print a list with one object per row")
    output("--out", type=Path, metavar="FILE", help="write a .csv, .tsv or .json file")


def wanted_by(arguments: argparse.Namespace) -> "Wanted":
    """What to work out for these options. Refuses those that cannot be met, before any model is loaded."""
    out, read = arguments.out, {Path(path).expanduser().resolve() for path in arguments.paths}
    if out and (out.suffix.lower() not in (".csv", ".tsv", ".json") or out.resolve() in read):
        raise PlatformError(f"Will not write {out}: name a .csv, .tsv or .json file that is not one of the inputs.")

    from speaker_platform.prediction.answering import what_to_work_out

    return what_to_work_out(
        per_speaker=arguments.per_speaker, segments=arguments.segments, mix_channels=arguments.mix_channels
    )


def find_and_describe_inputs(model: "LoadedModel", arguments: argparse.Namespace) -> "Inputs":
    inputs = model.find_inputs(arguments.paths, per_speaker=arguments.per_speaker)
    if inputs.note:
        print(inputs.note, file=sys.stderr)
    return inputs


def give_rows(model: "LoadedModel", rows: Sequence["Row"], arguments: argparse.Namespace) -> int:
    """Prints or writes the rows, sums up their warnings, and returns the command's exit status."""
    from speaker_platform.corpora.text import printable
    from speaker_platform.files import write_atomically

    out = arguments.out
    if arguments.json:
        print(json.dumps(rows))
    elif out is None:
        _show(model, rows)
    elif out.suffix.lower() == ".json":
        write_atomically(out, json.dumps(rows).encode())
    else:
        write_atomically(out, _delimited(model, rows, "\t" if out.suffix.lower() == ".tsv" else ",").encode())
    if warning := model.answers.baseline_warning:
        print(printable(warning), file=sys.stderr)
    if warnings := Counter(name for row in rows for name in row["warnings"]):
        counts = ", ".join(f"{count:,} {name}" for name, count in warnings.items())
        print(f"Warnings in {len(rows):,} rows: {counts}.", file=sys.stderr)
    if unusable := sum("error" in row for row in rows):
        print(f"{unusable:,} of {len(rows):,} rows have a reason in place of a prediction.", file=sys.stderr)
    return int(unusable > 0)


def _delimited(model: "LoadedModel", rows: Sequence["Row"], separator: str) -> str:
    """Users' text stays text when a spreadsheet opens it."""
    from speaker_platform.corpora.text import guard_formula
    from speaker_trainers.inference.rows import flatten

    def cell(value: Any) -> Any:
        if isinstance(value, list):
            return " ".join(value)
        if isinstance(value, float):
            return round(value, 4)
        return guard_formula(value) if isinstance(value, str) else value

    text, columns = io.StringIO(), model.columns(rows)
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        cells = flatten(row, model.targets)
        writer.writerow(cell(cells.get(name)) for name in columns)
    return text.getvalue()


def _show(model: "LoadedModel", rows: Sequence["Row"]) -> None:
    from rich.table import Column, Table

    from speaker_platform.corpora.text import printable
    from speaker_trainers.inference.rows import WARNINGS

    columns = model.columns(rows)
    given = columns[: columns.index(next(iter(model.targets)))]
    headings = [*given, *model.targets, "" if model.embedding_width else "speech", ""]
    shown = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        if "error" in row:
            answers = [*("" for _ in model.targets), "", row["error"]]
        else:
            profile = [_label(row, task, is_class=bool(target.classes)) for task, target in model.targets.items()]
            speech = "" if model.embedding_width else f"{row['speech_seconds']:.1f} s"
            answers = [*profile, speech, ", ".join(row["warnings"])]
        shown.add_row(*(printable(str(cell)) for cell in [*(row.get(name, "") for name in given), *answers]))
    console = plain_console()
    console.print(shown)
    console.print("In brackets: a class's probability, or a number's 90% interval.")
    for name, meaning in WARNINGS.items():
        if any(name in row["warnings"] for row in rows):
            console.print(f"{name}: {meaning}.")
    for remark in model.remarks:
        console.print(remark)


def _label(row: "Row", task: str, *, is_class: bool) -> str:
    if is_class:
        return f"{row[task]} ({row[f'{task}_probabilities'][row[task]]:.0%})"
    low, high = row[f"{task}_interval"]
    return f"{row[task]:.1f} ({low:.1f} to {high:.1f})"
