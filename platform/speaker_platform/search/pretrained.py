"""Fetches the pretrained weights that a space can ask for, before any trial needs them."""

from collections.abc import Sequence

from speaker_platform.errors import PlatformError
from speaker_platform.spaces.checks import needed_weights
from speaker_platform.spaces.space import Space
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable, fetch


def unavailable_branches(space: Space, tasks: Sequence[str]) -> dict[str, str]:
    """The optional branches whose weights cannot be had, each with why. Other missing weights are an error."""
    dropped = {}
    for branch in space.plan.optional_branches:
        others = [each for each in space.outer_branches() if each != branch]
        if problems := _problems(space.without(others), tasks):
            dropped[branch] = problems[0]
    if problems := _problems(space.without(dropped), tasks):
        raise PlatformError("\n  ".join([f"{space.source} needs pretrained weights that cannot be had:", *problems]))
    return dropped


def _problems(space: Space, tasks: Sequence[str]) -> list[str]:
    problems = []
    for name, is_encoder in needed_weights(space, tasks).items():
        try:
            EncoderFiles(name) if is_encoder else fetch(name)
        except WeightsUnavailable as error:
            problems.append(str(error))
    return problems
