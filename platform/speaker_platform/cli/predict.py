"""Predict speakers' age, gender and so on from audio files."""

import argparse
import json
from pathlib import Path
from typing import Any

from speaker_platform.errors import PlatformError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="such as models:/timit@champion or models:/timit/3")
    parser.add_argument("paths", nargs="+", metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print a list with one object per file")


def run(arguments: argparse.Namespace) -> int:
    from rich.table import Table

    from speaker_platform.cli.progress import plain_console
    from speaker_platform.corpora.text import printable
    from speaker_platform.home import Home
    from speaker_platform.tracking.fetching import model_folder
    from speaker_platform.tracking.store import Store
    from speaker_trainers.audio.decoding import UnusableAudio, decode
    from speaker_trainers.inference.description import UnreadableModel
    from speaker_trainers.inference.profiler import Profiler

    rows: list[dict[str, Any]] = []
    with model_folder(arguments.model, Store(Home.from_environment())) as folder:
        try:
            profiler = Profiler(folder)
        except UnreadableModel as error:
            raise PlatformError(f"{arguments.model}: {error}") from error
        tasks = list(profiler.ensemble.targets)
        for path in arguments.paths:
            try:
                (profile,) = profiler.read(profiler.outputs([decode(Path(path))]))
            except UnusableAudio as reason:
                profile = {**dict.fromkeys(tasks), "error": str(reason)}
            rows.append({"path": path, **profile, "synthetic_model": profiler.ensemble.synthetic})
    if arguments.json:
        print(json.dumps(rows))
    else:
        table = Table("path", *tasks, "", box=None, pad_edge=False)
        for row in rows:
            cells = (f"{row[task]:.1f}" if isinstance(row[task], float) else row[task] or "" for task in tasks)
            table.add_row(*map(printable, [row["path"], *cells, row.get("error", "")]))
        plain_console().print(table)
    return int(any("error" in row for row in rows))
