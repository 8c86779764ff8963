"""Fetches the pretrained weights that a space can ask for, before any trial needs them."""

from collections.abc import Iterator, Mapping, Sequence

from speaker_platform.errors import PlatformError
from speaker_platform.search.measuring import measure_encoders
from speaker_platform.spaces.checks import needed_extractions, needed_weights
from speaker_platform.spaces.space import Space
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import UNAVAILABLE_PREFIX, WeightsUnavailable, fetch
from speaker_trainers.tasks.constraints import Constraint, first_violation


def unavailable_branches(space: Space, tasks: Sequence[str], constraints: Sequence[Constraint] = ()) -> dict[str, str]:
    """The optional branches whose weights cannot be had or violate a constraint, with why. Other gaps are an error."""
    dropped, first_problem = {}, ""
    for branch in space.plan.optional_branches:
        alone = space.without([each for each in space.outer_branches() if each != branch])
        if problems := _problems(alone, tasks):
            # Without a network all fail alike, and one reason makes one line.
            dropped[branch] = first_problem = first_problem or problems[0]
        elif constraints:
            encoders = [measure_encoders([each]) for each in needed_extractions(alone, tasks)]
            if all(first_violation(constraints, each) for each in encoders):
                least = min(encoders, key=lambda each: each.size)
                violation = first_violation(constraints, least)
                dropped[branch] = f"its encoder alone, of {least.size / 1e6:.3g} MB, is {violation}"
    if problems := _problems(space.without(dropped), tasks):
        raise PlatformError("\n  ".join([f"{space.source} needs pretrained weights that cannot be had:", *problems]))
    return dropped


def available_again(
    space: Space, tasks: Sequence[str], dropped: Mapping[str, str], constraints: Sequence[Constraint]
) -> list[str]:
    """Of the branches that were left out for lack of their weights, those whose weights can be had now."""
    lacking = [branch for branch, reason in dropped.items() if reason.startswith(UNAVAILABLE_PREFIX)]
    if not lacking:
        return []
    still = unavailable_branches(space, tasks, constraints)
    return [branch for branch in lacking if branch not in still]


def left_out_lines(dropped: Mapping[str, str]) -> Iterator[str]:
    for reason in dict.fromkeys(dropped.values()):
        branches = [branch for branch in dropped if dropped[branch] == reason]
        verdict = "branches are left out, the first because" if branches[1:] else "branch is left out:"
        yield f"The {' and '.join(branches)} {verdict} {reason}."


def _problems(space: Space, tasks: Sequence[str]) -> list[str]:
    problems = []
    for name, is_encoder in needed_weights(space, tasks).items():
        try:
            if is_encoder:
                EncoderFiles(name)
            else:
                fetch(name)
        except WeightsUnavailable as error:
            problems.append(str(error))
    return problems
