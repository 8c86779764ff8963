"""Write a model as one ONNX file, from a waveform to calibrated outputs, that runs without torch."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from speaker_platform.cli.predict import add_model_arguments, load_model
from speaker_platform.errors import PlatformError

if TYPE_CHECKING:
    from speaker_platform.prediction.exporting import Export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--out", type=Path, metavar="FILE.onnx", help="the file to write")
    add("--mlflow-model", type=Path, metavar="FOLDER", help="write it as a model that MLflow serves without torch")
    add = parser.add_argument
    add("--int8", action="store_true", help="run encoders in 8 bits: smaller and faster, and a little less exact")
    add("--check", nargs="+", metavar="PATH", help="audio to compare on (default: test clips of the model's search)")
    add("--json", action="store_true", help="print only a JSON object")


def run(arguments: argparse.Namespace) -> None:
    out, for_mlflow = (arguments.out or arguments.mlflow_model).expanduser(), not arguments.out
    if for_mlflow and os.path.lexists(out):
        raise PlatformError(f"Will not write {out}, which exists: name a new folder.")
    if not for_mlflow and (out.suffix.lower() != ".onnx" or out.is_dir()):
        raise PlatformError(f"Will not write {out}: name a file that ends in .onnx.")

    from speaker_platform.home import Home
    from speaker_platform.prediction.exporting import clips_to_check, export

    model = load_model(arguments)
    model.require_audio("an export")
    checked = clips_to_check(model, Home.from_environment(), arguments.check)
    print(f"Exporting {model.name}, which can take a few minutes.", file=sys.stderr)
    result = export(model, out, checked, int8=arguments.int8, for_mlflow=for_mlflow)
    print(json.dumps(asdict(result)) if arguments.json else _described(result))


def _described(result: "Export") -> str:
    from speaker_platform.corpora.text import printable

    lines = [f"Wrote {result.file}: {result.bytes / 1e6:.3g} MB, {result.precision}."]
    lines.append(f"Difference from the original on {result.checked_on}:")
    for task, each in result.differences.items():
        lines.append(f"  {task}: {each.mean:.2g} on average and {each.largest:.2g} at most, in {each.unit}")
    lines.append(f"A 5 s clip takes {result.latency_ms:.0f} ms on one thread.")
    if result.synthetic_model:
        lines.append("This model learned from synthetic voices, and says nothing about real speakers.")
    return "\n".join(map(printable, lines))
