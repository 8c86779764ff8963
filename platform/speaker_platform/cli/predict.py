"""Predict speakers' age, gender and so on from audio files, folders or a table."""

import argparse
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    import pandas as pd

    from speaker_platform.prediction.inputs import Inputs
    from speaker_platform.prediction.model import Model, Subject
    from speaker_trainers.inference.recordings import Wanted

# Below this, starting Ray and loading the model in each worker costs more than it saves.
_CLIPS_WORTH_RAY = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--segments", action="store_true", help="a timeline: a row for each stretch of one voice")
    output = parser.add_mutually_exclusive_group().add_argument
    output("--json", action="store_true", help="print a list with one object per row")
    output("--out", type=Path, metavar="FILE", help="write a .csv, .tsv or .json file")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """What `load_model` reads."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="such as timit (its champion), models:/timit/3, or a model's folder")
    add("--trust-code", action="store_true", help="let the model run someone else's Python code that it holds")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="audio files (or .npy embeddings), folders, or tables of them")
    add("--per-speaker", action="store_true", help="by a table's speaker column, or by the folder that a file lies in")
    add("--mix-channels", action="store_true", help="one row for a file even if its channels hold different people")
    add("--ray", action=argparse.BooleanOptionalAction, help=f"use Ray Data (default: from {_CLIPS_WORTH_RAY} files)")


def run(arguments: argparse.Namespace) -> int:
    from speaker_platform.corpora.manifest import write_csv
    from speaker_platform.corpora.text import printable
    from speaker_platform.files import write_atomically

    out, read = arguments.out, {Path(path).expanduser().resolve() for path in arguments.paths}
    if out and (out.suffix.lower() not in (".csv", ".tsv", ".json") or out.resolve() in read):
        raise PlatformError(f"Will not write {out}: name a .csv, .tsv or .json file that is not one of the inputs.")

    from speaker_platform.prediction.model import what_to_work_out
    from speaker_platform.tracking.card import baseline_warning

    wanted = what_to_work_out(
        per_speaker=arguments.per_speaker, segments=arguments.segments, mix_channels=arguments.mix_channels
    )
    model = load_model(arguments)
    if arguments.segments:
        model.require_audio("--segments")
    inputs = find_and_describe_inputs(model, arguments)
    subjects = predict_subjects(model, inputs, wanted, arguments)
    rows = model.timeline(subjects) if arguments.segments else model.rows(subjects)
    if arguments.json:
        print(json.dumps(rows))
    elif out is None:
        _show(model, model.table(rows))
    elif out.suffix.lower() == ".json":
        write_atomically(out, json.dumps(rows).encode())
    else:
        write_csv(_for_a_spreadsheet(model.table(rows)), out)
    if warning := baseline_warning(model.folder):
        print(printable(warning), file=sys.stderr)
    if warnings := Counter(name for row in rows for name in row["warnings"]):
        counts = ", ".join(f"{count:,} {name}" for name, count in warnings.items())
        print(f"Warnings in {len(rows):,} rows: {counts}.", file=sys.stderr)
    if unusable := sum("error" in row for row in rows):
        print(f"{unusable:,} of {len(rows):,} rows have a reason in place of a prediction.", file=sys.stderr)
    return int(unusable > 0)


def find_and_describe_inputs(model: "Model", arguments: argparse.Namespace) -> "Inputs":
    inputs = model.find_inputs(arguments.paths, per_speaker=arguments.per_speaker)
    if inputs.note:
        print(inputs.note, file=sys.stderr)
    return inputs


def load_model(arguments: argparse.Namespace) -> "Model":
    from speaker_platform.home import Home
    from speaker_platform.prediction.model import Model
    from speaker_platform.tracking.misscored import score_warning

    model = Model(arguments.model, Home.from_environment(), trust_code=arguments.trust_code)
    if warning := score_warning(model.folder):
        print(warning, file=sys.stderr)
    return model


def predict_subjects(
    model: "Model", inputs: "Inputs", wanted: "Wanted", arguments: argparse.Namespace
) -> "list[Subject]":
    from speaker_platform.cli.streams import output_to
    from speaker_platform.home import Home
    from speaker_platform.prediction.model import subjects_of
    from speaker_platform.prediction.running import predict_with_ray

    clips, home = inputs.clips, Home.from_environment()
    if len(clips) >= _CLIPS_WORTH_RAY if arguments.ray is None else arguments.ray:
        print(f"Predicting {len(clips):,} clips with Ray Data.", file=sys.stderr)
        with output_to(home.root / "predict.log" if os.access(home.root, os.W_OK) else Path(os.devnull)):
            results = predict_with_ray(model.folder, clips, wanted)
    else:
        results = model.predict_clips(clips, wanted)
    return subjects_of(clips, results, per_speaker=arguments.per_speaker)


def _for_a_spreadsheet(table: "pd.DataFrame") -> "pd.DataFrame":
    numbers = table.select_dtypes("number").round(4)
    words = table.drop(columns=numbers.columns).assign(warnings=table["warnings"].map(" ".join))
    return words.astype(object).fillna("").astype(str).join(numbers)[table.columns]


def _show(model: "Model", table: "pd.DataFrame") -> None:
    from rich.table import Column, Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.corpora.text import printable
    from speaker_trainers.inference.embeddings import about_embeddings
    from speaker_trainers.inference.rows import WARNINGS

    given = list(table.columns[: table.columns.get_loc(next(iter(model.targets)))])
    headings = [*given, *model.targets, "" if model.embedding_width else "speech", ""]
    shown = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in table.astype(object).fillna("").to_dict("records"):
        if row["error"]:
            answers = [*("" for _ in model.targets), "", row["error"]]
        else:
            profile = [_label(row, task, is_class=bool(target.classes)) for task, target in model.targets.items()]
            speech = "" if model.embedding_width else f"{row['speech_seconds']:.1f} s"
            answers = [*profile, speech, ", ".join(row["warnings"])]
        shown.add_row(*(printable(str(cell)) for cell in [*(row[name] for name in given), *answers]))
    console = plain_console()
    console.print(shown)
    console.print("In brackets: a class's probability, or a number's 90% interval.")
    for name, meaning in WARNINGS.items():
        if any(name in warnings for warnings in table["warnings"]):
            console.print(f"{name}: {meaning}.")
    if model.embedding_width:
        console.print(f"This model {about_embeddings(model.embedding_width)}.")
    if model.profiler.ensemble.synthetic:
        console.print("This model learned from synthetic voices: its answers say nothing about real speakers.")


def _label(row: dict[Any, Any], task: str, *, is_class: bool) -> str:
    if is_class:
        return f"{row[task]} ({row[f'{task}_probability']:.0%})"
    return f"{row[task]:.1f} ({row[f'{task}_low']:.1f} to {row[f'{task}_high']:.1f})"
