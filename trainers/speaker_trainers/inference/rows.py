"""A profile as one row of a table, the same from the command, the Python API and a server. Needs no torch."""

from collections.abc import Mapping
from typing import Any

from speaker_trainers.tasks.targets import Target


def column_types(targets: Mapping[str, Target]) -> dict[str, type]:
    columns: dict[str, type] = {}
    for task, target in targets.items():
        columns[task] = str if target.classes else float
        columns |= {f"{task}_{part}": float for part in (["probability"] if target.classes else ["low", "high"])}
    return columns


def flatten(profile: Mapping[str, Any], targets: Mapping[str, Target]) -> dict[str, Any]:
    values = []
    for task, target in targets.items():
        label = profile[task]
        values += [
            label,
            *([profile[f"{task}_probabilities"][label]] if target.classes else profile[f"{task}_interval"]),
        ]
    return dict(zip(column_types(targets), values, strict=True))
