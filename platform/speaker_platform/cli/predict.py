"""Predict speakers' age, gender and so on from audio files, folders or a table."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.rows import (
    add_grouping_arguments,
    add_output_arguments,
    find_and_describe_inputs,
    give_rows,
    wanted_by,
)

if TYPE_CHECKING:
    from speaker_platform.prediction.answering import Subject
    from speaker_platform.prediction.inputs import Inputs
    from speaker_platform.prediction.model import Model
    from speaker_trainers.inference.recordings import Wanted

# Below this, starting Ray and loading the model in each worker costs more than it saves.
_CLIPS_WORTH_RAY = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_output_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """What `load_model` reads."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="such as timit (its champion), models:/timit/3, or a model's folder")
    add("--trust-code", action="store_true", help="let the model run someone else's Python code that it holds")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="audio files (or .npy embeddings), folders, or tables of them")
    add_grouping_arguments(parser)
    add("--ray", action=argparse.BooleanOptionalAction, help=f"use Ray Data (default: from {_CLIPS_WORTH_RAY} files)")


def run(arguments: argparse.Namespace) -> int:
    wanted = wanted_by(arguments)
    model = load_model(arguments)
    if arguments.segments:
        model.require_audio("--segments")
    inputs = find_and_describe_inputs(model, arguments)
    subjects = predict_subjects(model, inputs, wanted, arguments)
    return give_rows(model, model.timeline(subjects) if arguments.segments else model.rows(subjects), arguments)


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
    from speaker_platform.prediction.answering import subjects_of
    from speaker_platform.prediction.running import predict_with_ray

    clips, home = inputs.clips, Home.from_environment()
    if len(clips) >= _CLIPS_WORTH_RAY if arguments.ray is None else arguments.ray:
        print(f"Predicting {len(clips):,} clips with Ray Data.", file=sys.stderr)
        with output_to(home.root / "predict.log" if os.access(home.root, os.W_OK) else Path(os.devnull)):
            results = predict_with_ray(model.folder, clips, wanted)
    else:
        results = model.predict_clips(clips, wanted)
    return subjects_of(clips, results, per_speaker=arguments.per_speaker)
