"""The point of a space that comes nearest to a given config, which may have been drawn from another space."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speaker_platform.spaces.distributions import Choice, Distribution, Fixed, Range, all_values, typical_value
from speaker_platform.spaces.space import (
    EACH_TASK,
    ONLY_TASK,
    FieldPath,
    Scope,
    draw,
    enumerate_draws,
    flatten,
    name_for_task,
)
from speaker_trainers.config import TrialConfig


@dataclass(frozen=True)
class NearestPoint:
    """A point of a space, and how it departs from the config that was asked for."""

    # By the space's parameter names, as a sampler would choose them.
    choices: dict[str, Any]
    tasks: tuple[str, ...]
    # The value asked for and the value here, by dotted path. Empty if the space holds the config itself.
    changes: dict[str, tuple[Any, Any]]


def network_of(config: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The backbone and the encoder. A config's other settings say little about a different network."""
    return config["model"].get("backbone"), config["features"].get("encoder")


def nearest_point(scopes: Sequence[Scope], tasks: Sequence[str], config: Mapping[str, Any]) -> NearestPoint | None:
    """The valid point with the same network that changes the fewest of the config's settings, or None.

    Each setting takes the closest value that the space allows. One that the config lacks, such as the loss of a task
    that it did not train, takes the space's typical value. Points that train more of `tasks` come first.
    """
    wanted = _validated(config)
    if wanted is None:
        return None
    wanted_values = flatten(wanted)
    paths = dict(_parameter_paths(scopes, tasks))

    def values_to_try(distribution: Distribution) -> Sequence[Any]:
        path = paths.get(distribution.name)
        is_fork = path is None
        if is_fork or path == ("tasks", ONLY_TASK):
            return all_values(distribution)
        if path not in wanted_values:
            return [typical_value(distribution)]
        return [_closest_value(distribution, wanted_values[path])]

    points = []
    for choices, point in enumerate_draws(lambda choose: draw(scopes, tasks, choose), values_to_try):
        drawn = _validated(point.config)
        if drawn is not None and network_of(drawn) == network_of(wanted):
            points.append(NearestPoint(choices, tuple(sorted(drawn["tasks"])), _changes(wanted, drawn)))
    return min(points, key=lambda point: (-len(point.tasks), len(point.changes)), default=None)


def _validated(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """With every default filled in, so that two configs can be compared."""
    try:
        return TrialConfig.model_validate(config).model_dump(mode="json")
    except ValueError:
        return None


def _parameter_paths(scopes: Sequence[Scope], tasks: Sequence[str]) -> Iterator[tuple[str, FieldPath]]:
    """Each parameter's name, and the field of a config that it sets."""
    for scope in scopes:
        for path, field in scope.walk():
            if isinstance(field, Fixed):
                continue
            if path[:2] != ("tasks", EACH_TASK):
                yield field.name, path
                continue
            for task in tasks:
                yield name_for_task(field.name, task), ("tasks", task, *path[2:])


def _closest_value(distribution: Distribution, wanted: Any) -> Any:
    if isinstance(distribution, Choice) and wanted in distribution.values:
        return distribution.values[distribution.values.index(wanted)]
    if not _is_number(wanted):
        return typical_value(distribution)
    if isinstance(distribution, Range):
        within = min(max(wanted, distribution.low), distribution.high)
        return round(within) if distribution.kind == "int" else float(within)
    return min(distribution.values, key=lambda value: abs(value - wanted) if _is_number(value) else math.inf)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _changes(wanted: Mapping[str, Any], drawn: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Of the settings that both have. The others belong to another task, or follow from a setting that changed."""
    drawn_values = flatten(drawn)
    return {
        ".".join(path): (value, drawn_values[path])
        for path, value in flatten(wanted).items()
        if path in drawn_values and drawn_values[path] != value
    }
