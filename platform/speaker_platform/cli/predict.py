"""Predict speakers' age, gender and so on from audio files, folders or a table."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    import pandas as pd

    from speaker_platform.prediction.inputs import Inputs
    from speaker_platform.prediction.model import Model, Row

# Below this, starting Ray and loading the model in each worker costs more than it saves.
_CLIPS_WORTH_RAY = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    output = parser.add_mutually_exclusive_group().add_argument
    output("--json", action="store_true", help="print a list with one object per file or speaker")
    output("--out", type=Path, metavar="FILE", help="write a .csv, .tsv or .json file")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="such as timit (its champion), models:/timit/3, or a model's folder")
    add("paths", nargs="+", metavar="PATH", help="audio files, folders, or tables with a path column")
    add("--per-speaker", action="store_true", help="by a table's speaker column, or by the folder that a file lies in")
    add("--trust-code", action="store_true", help="let the model run someone else's Python code that it holds")
    add("--ray", action=argparse.BooleanOptionalAction, help=f"use Ray Data (default: from {_CLIPS_WORTH_RAY} files)")


def run(arguments: argparse.Namespace) -> int:
    from speaker_platform.corpora.manifest import write_csv
    from speaker_platform.corpora.text import printable
    from speaker_platform.files import write_atomically

    out, read = arguments.out, {Path(path).expanduser().resolve() for path in arguments.paths}
    if out and (out.suffix.lower() not in (".csv", ".tsv", ".json") or out.resolve() in read):
        raise PlatformError(f"Will not write {out}: name a .csv, .tsv or .json file that is not one of the inputs.")
    model, rows, _ = predicted_rows(arguments)

    from speaker_platform.tracking.card import baseline_warning

    if arguments.json:
        print(json.dumps(rows))
    elif out is None:
        _show(model, model.table(rows))
    elif out.suffix.lower() == ".json":
        write_atomically(out, json.dumps(rows).encode())
    else:
        write_csv(model.table(rows).map(_cell).infer_objects(), out)
    if warning := baseline_warning(model.folder):
        print(printable(warning), file=sys.stderr)
    if unusable := sum("error" in row for row in rows):
        print(f"{unusable:,} of {len(rows):,} rows have a reason in place of a prediction.", file=sys.stderr)
    return int(unusable > 0)


def predicted_rows(arguments: argparse.Namespace, *, for_audit: bool = False) -> "tuple[Model, list[Row], Inputs]":
    from speaker_platform.home import Home
    from speaker_platform.prediction.inputs import find_inputs

    home = Home.from_environment()
    inputs = find_inputs(arguments.paths, home, per_speaker=arguments.per_speaker)
    if inputs.note:
        print(inputs.note, file=sys.stderr)
    clips = inputs.clips

    from speaker_platform.cli.streams import output_to
    from speaker_platform.prediction.audit import audited_tasks
    from speaker_platform.prediction.model import Model
    from speaker_platform.prediction.running import predict_with_ray
    from speaker_platform.tracking.misscored import score_warning

    model = Model(arguments.model, home, trust_code=arguments.trust_code)
    if warning := score_warning(model.folder):
        print(warning, file=sys.stderr)
    if for_audit:
        audited_tasks(model.card, model.name)
    if len(clips) >= _CLIPS_WORTH_RAY if arguments.ray is None else arguments.ray:
        print(f"Predicting {len(clips):,} clips with Ray Data.", file=sys.stderr)
        with output_to(home.root / "predict.log" if os.access(home.root, os.W_OK) else Path(os.devnull)):
            results = predict_with_ray(model.folder, clips)
    else:
        results = model.predict_clips(clips)
    return model, model.rows(clips, results, per_speaker=arguments.per_speaker), inputs


def _cell(value: object) -> object:
    return round(value, 4) if isinstance(value, float) else "" if value is None else str(value)


def _show(model: "Model", table: "pd.DataFrame") -> None:
    from rich.table import Column, Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.corpora.text import printable

    given = list(table.columns[: table.columns.get_loc(next(iter(model.targets)))])
    shown = Table(*(Column(name, overflow="fold") for name in [*given, *model.targets, ""]), box=None, pad_edge=False)
    for row in table.astype(object).fillna("").to_dict("records"):
        answers = [
            ""
            if row["error"]
            else f"{row[task]} ({row[f'{task}_probability']:.0%})"
            if target.classes
            else f"{row[task]:.1f} ({row[f'{task}_low']:.1f} to {row[f'{task}_high']:.1f})"
            for task, target in model.targets.items()
        ]
        shown.add_row(*(printable(str(cell)) for cell in [*(row[name] for name in given), *answers, row["error"]]))
    console = plain_console()
    console.print(shown)
    console.print("In brackets: a class's probability, or a number's 90% interval.")
    if model.profiler.ensemble.synthetic:
        console.print("This model learned from synthetic voices: its answers say nothing about real speakers.")
