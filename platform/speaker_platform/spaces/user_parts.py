"""Runs the user's own parts of a space once, and reports their mistakes like the space's own."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

from speaker_platform.scratch import scratch_folder
from speaker_platform.spaces.checks import boundary_configs
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.space import FieldPath, Point, Space
from speaker_trainers.config import TrialConfig
from speaker_trainers.config.references import references_in
from speaker_trainers.features.pretrained import WeightsUnavailable
from speaker_trainers.parts import UserFiles, UserPartError

_BACKBONE = ("model", "backbone")
# The sections that decide what a user's part is given.
_DECIDING = ("audio", "features", "length", "model")


def check_user_parts(space: Space, tasks: Sequence[str], files: UserFiles, embedding_width: int = 0) -> None:
    """Each part meets every choice and both ends of every range that bear on it, but not every combination.

    `embedding_width` is the corpus's, where there is a corpus and it holds precomputed embeddings.
    """
    if not files.parts:
        return
    from speaker_trainers.training.rehearsal import Rehearsal  # Importing torch takes seconds.

    problems, rehearsal = Problems(space.source), Rehearsal(embedding_width)
    # By the field and the place in the user's file: one mistake is usually met with many settings.
    reported = set()
    to_try = list(_configs_to_try(space, tasks))
    # What the user's code prints must not spoil --json.
    with _as_on_another_machine(files, [config for config, _ in to_try]), redirect_stdout(sys.stderr):
        for config, point in to_try:
            field = ("features", "encoder" if config.features.kind == "encoder" else "kind")
            try:
                rehearsal.try_features(config)
                if config.model.is_users:
                    field = _BACKBONE
                    rehearsal.try_backbone(config)
            except WeightsUnavailable:
                # The search says so, or leaves that branch out.
                continue
            except UserPartError as error:
                if (field, place := str(error).partition(": ")[0]) not in reported:
                    reported.add((field, place))
                    problems.add(point.origins[field].line, field, f"{error}{_with_options(config, field)}")
    problems.raise_any()


@contextmanager
def _as_on_another_machine(files: UserFiles, configs: Sequence[TrialConfig]) -> Iterator[None]:
    """Uses a copy of the files from an empty working directory, so that reading a file that is not stored fails."""
    names = {name for config in configs for name in config.pretrained()}
    folders_here = {name: str(Path(name).resolve()) for name in names if Path(name).is_dir()}
    with scratch_folder() as copies, scratch_folder() as empty:
        copy = replace(files.copy_to(copies), weight_folders={**folders_here, **files.weight_folders})
        with copy.in_use(), chdir(empty):
            yield


def _configs_to_try(space: Space, tasks: Sequence[str]) -> Iterator[tuple[TrialConfig, Point]]:
    """Those that name a user's file and give it a setting that no earlier one has."""
    tried: set[tuple[object, ...]] = set()
    for config, point in boundary_configs(space, tasks):
        settings = {
            (reference, path, repr(_value_at(point, path)))
            for reference in references_in(point.config)
            for path in point.origins
            if path[0] in _DECIDING
        }
        if not settings <= tried:
            tried |= settings
            yield config, point


def _value_at(point: Point, path: FieldPath) -> object:
    value = point.config
    for key in path:
        value = value[key]
    return value


def _with_options(config: TrialConfig, field: FieldPath) -> str:
    if field != _BACKBONE or not config.model.options:
        return ""
    return f" (with {', '.join(f'{name}={value!r}' for name, value in config.model.options.items())})"
