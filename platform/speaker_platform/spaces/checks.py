"""Finds what would go wrong in a space, and what it asks of the cache, before anything has started."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from speaker_platform.spaces.distributions import (
    Distribution,
    Fixed,
    Range,
    all_values,
    any_boundary_value,
    boundary_values,
    count_values,
)
from speaker_platform.spaces.document import Problems
from speaker_platform.spaces.space import (
    OPTIONS,
    SECTIONS,
    Field,
    FieldPath,
    Point,
    Scope,
    Space,
    draw,
    enumerate_draws,
)
from speaker_trainers.config import Extraction, TaskConfig, TrialConfig
from speaker_trainers.config.section import FieldError
from speaker_trainers.config.trial import CACHED_FIELDS

MOST_BRANCH_COMBINATIONS = 500
MOST_CACHED_VARIANTS = 64
MOST_GRID_POINTS = 10_000
# Rules tie two fields together, and this many draws meet any pair of values from short lists almost surely.
_RANDOM_POINTS = 100


def check_space(space: Space, tasks: Sequence[str], problems: Problems, *, is_new: bool = False) -> None:
    """Adds to `problems` whatever would make a trial of this space invalid, or the space too large to run."""
    _check_distributions(space, problems)
    for branch in set(space.plan.optional_branches) - set(space.outer_branches()):
        problems.add(1, ["search", "optional_branches"], f"the first one_of has no branch named {branch}")
    _check_picked_branches(space, problems)
    used = set()
    for scope in _branch_combinations(space, problems):
        for point in _boundary_points(scope, tasks):
            used |= {id(each) for each in point.origins.values()}
            config = _validate(point, problems)
            if config and is_new:
                _check_usable_on_one_file(config, point, problems)
    for path, each in space.walk():
        if path[0] in SECTIONS and not problems and id(each) not in used:
            condition = SECTIONS[path[0]].model_construct().unused_fields().get(path[1], "to other settings")
            problems.add(each.line, path, f"never takes effect: it is overridden, or only applies {condition}")
    if not problems:
        _check_grids(space, tasks, problems)
        _check_cache_size(space, tasks, problems)


def needed_extractions(space: Space, tasks: Sequence[str]) -> list[Extraction]:
    """Everything that any trial of a valid space can ask of the cache."""
    configs = _distinct_setups(space, tasks, Problems(space.source))
    return list({extraction: None for config in configs for extraction in config.all_extractions()})


def needed_weights(space: Space, tasks: Sequence[str]) -> dict[str, bool]:
    """The pretrained weights that any trial can start from, and whether each is a speech encoder."""
    configs = _distinct_setups(space, tasks, Problems(space.source))
    return {name: name == config.features.encoder for config in configs for name in config.pretrained()}


def boundary_configs(space: Space, tasks: Sequence[str]) -> Iterator[tuple[TrialConfig, Point]]:
    """Configs of a valid space that between them have every choice and both ends of every range, as they were drawn."""
    problems = Problems(space.source)
    for scope in _branch_combinations(space, problems):
        for point in _boundary_points(scope, tasks):
            if config := _validate(point, problems):
                yield config, point


def _distinct_setups(space: Space, tasks: Sequence[str], problems: Problems) -> Iterator[TrialConfig]:
    """A config for each combination of the fields that decide what is cached or downloaded."""
    for scope in _branch_combinations(space, problems):
        deciding = {
            each.name for path, each in scope.fields.items() if _is_cached(path) and not isinstance(each, Fixed)
        }
        for _, point in enumerate_draws(partial(draw, [scope], tasks), partial(_values_if_among, deciding)):
            if config := _validate(point, problems):
                yield config


def _values_if_among(names: set[str], distribution: Distribution) -> Sequence[Any]:
    return all_values(distribution) if distribution.name in names else boundary_values(distribution)[:1]


def _check_cache_size(space: Space, tasks: Sequence[str], problems: Problems) -> None:
    found: set[Extraction] = set()
    for config in _distinct_setups(space, tasks, problems):
        # Views are short parts of a clip, and together only about as large as it is.
        copies = (copy for extraction in config.extractions() for copy in config.copies(extraction))
        found.update(copy for copy in copies if not (copy.alteration and copy.alteration.is_view))
        if len(found) > MOST_CACHED_VARIANTS:
            varied = {
                ".".join(path): each.line
                for path, each in space.walk()
                if _is_cached(path) and not isinstance(each, Fixed)
            }
            culprits = ", ".join(varied) or "the branches"
            message = f"more than {MOST_CACHED_VARIANTS} kinds of features to cache; narrow {culprits}"
            problems.add(min(varied.values(), default=1), [], message)
            return


def is_single_point(space: Space) -> bool:
    """Whether the space is one config: a single stage, no branches and no distributions."""
    if len(space.stage_scopes) > 1:
        return False
    has_forks = any(scope.forks for scope in (space.root, *space.stage_scopes.values()))
    return not has_forks and all(isinstance(field, Fixed) for _, field in space.walk())


def _is_cached(path: FieldPath) -> bool:
    return path[0] in CACHED_FIELDS or ".".join(path) in CACHED_FIELDS


def _check_picked_branches(space: Space, problems: Problems) -> None:
    for stage in space.plan.stages:
        for pick in stage.start_from:
            scopes = [scope for chain in space.lineages(space.plan.stage(pick.stage)) for scope in chain]
            known = {name for scope in scopes for name in scope.branch_names()}
            for branch in set(pick.branches) - known:
                problems.add(1, ["search", "stages", stage.name], f"{pick.stage} has no branch named {branch}")


def _check_distributions(space: Space, problems: Problems) -> None:
    for path, each in space.walk():
        if not isinstance(each, Range) or path[:-1] == OPTIONS:
            continue
        declared = SECTIONS.get(path[0], TaskConfig).model_fields.get(path[-1])
        if _is_cached(path) and count_values(each) > MOST_CACHED_VARIANTS:
            problems.add(each.line, path, "each value is cached separately, so give a few with {choice: [...]}")
        elif declared is None or declared.annotation is bool:
            problems.add(each.line, path, "takes a value or a choice, not a range")
        elif each.kind != "int" and declared.annotation in (int, int | None):
            problems.add(each.line, path, f"takes whole numbers, so use int or choice, not {each.kind}")


def _branch_combinations(space: Space, problems: Problems) -> Iterator[Scope]:
    """Every way through the forks and stages, as a scope without forks."""

    def merge(chain: Sequence[Scope], choose: Any) -> Scope:
        return Scope({path: each for scope in chain for path, each in scope.resolve(choose).items()})

    chains = [chain for stage in space.plan.stages for chain in space.lineages(stage)]
    merged = (scope for chain in chains for _, scope in enumerate_draws(partial(merge, chain)))
    yield from itertools.islice(merged, MOST_BRANCH_COMBINATIONS)
    if next(merged, None):
        problems.add(1, [], f"more than {MOST_BRANCH_COMBINATIONS} combinations of one_of branches")


def _boundary_points(scope: Scope, tasks: Sequence[str]) -> Iterator[Point]:
    distributions = [each for each in scope.fields.values() if not isinstance(each, Fixed)]
    drawing = partial(draw, [scope], tasks)
    if math.prod(len(boundary_values(each)) for each in distributions) <= _RANDOM_POINTS:
        yield from (point for _, point in enumerate_draws(drawing, boundary_values))
        return
    for index in range(max(len(boundary_values(each)) for each in distributions)):
        yield drawing(partial(_nth_value, index))
    generator = random.Random(0)
    yield from (drawing(partial(any_boundary_value, generator=generator)) for _ in range(_RANDOM_POINTS))


def _nth_value(index: int, distribution: Distribution) -> Any:
    values = boundary_values(distribution)
    return values[index % len(values)]


def _validate(point: Point, problems: Problems) -> TrialConfig | None:
    try:
        return TrialConfig.model_validate(point.config)
    except ValidationError as invalid:
        for error in invalid.errors():
            path = tuple(map(str, error["loc"]))
            if isinstance(cause := error.get("ctx", {}).get("error"), FieldError):
                path, message = (*path, *cause.field.split(".")), str(cause)
            else:
                message = f"{error['msg'].removeprefix('Input ').removeprefix('Value error, ')}, got {error['input']!r}"
            while len(path) > 2 and path not in point.origins and path[0] != "tasks":
                path = path[:-1]
            problems.add(_line(point.origins, path), path, message)
        return None


def _check_usable_on_one_file(config: TrialConfig, point: Point, problems: Problems) -> None:
    """Not a rule of the config itself, because stored searches and models that break it must still open."""
    if config.features.normalize == "speaker" and config.summary:
        path = ("features", "normalize")
        message = (
            f"speaker gives every single file the same {config.summary} over time: use global, or a sequence backbone"
        )
        problems.add(_line(point.origins, path), path, message)


def _line(origins: dict[FieldPath, Field], path: FieldPath) -> int:
    """Of the field, or of its section where the default value is at fault."""
    if path in origins:
        return origins[path].line
    return min((each.line for other, each in origins.items() if other[:1] == path[:1]), default=1)


def _check_grids(space: Space, tasks: Sequence[str], problems: Problems) -> None:
    for stage in space.plan.stages:
        if stage.sampler != "grid":
            continue
        scopes = [space.stage_scopes[stage.name]] if stage.start_from else space.lineages(stage)[0]

        def finite_values(each: Distribution) -> Sequence[Any]:
            if count_values(each) <= MOST_GRID_POINTS:
                return all_values(each)
            problems.add(each.line, [each.name], "a grid needs a choice or a short int range")
            return boundary_values(each)[:1]

        points = enumerate_draws(partial(draw, scopes, tasks), finite_values)
        if next(itertools.islice(points, MOST_GRID_POINTS, None), None):
            problems.add(1, ["search", stage.name], f"the grid has more than {MOST_GRID_POINTS:,} points")
