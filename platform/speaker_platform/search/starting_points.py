"""`--start-from`: the best configs of another search, which a new search tries first.

The configs are copied into the new search's settings, so it can be resumed after the other has changed or gone. Each
is tried at the nearest point of the new space, because only that space's features are prepared, and only its points
can teach the sampler.
"""

from collections import Counter
from collections.abc import Sequence

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.settings import SearchSettings, StartingPoint
from speaker_platform.search.request import SearchRequest
from speaker_platform.spaces.nearest import NearestPoint, nearest_point, network_of
from speaker_platform.spaces.plan import Stage
from speaker_platform.spaces.space import Space
from speaker_platform.tracking.resolving import resolve

MOST_STARTING_POINTS = 5
_MOST_CHANGES_SHOWN = 4


def best_configs(text: str, home: Home) -> list[StartingPoint]:
    """Of the search, trial or model that `text` names, best first by validation score.

    It has the best few of each kind of network, since the new space may lack the kind that won.
    """
    reference = resolve(text, home, wanted="trial")
    best = reference.best_trial()
    if best.end and best.state == "failed":
        raise PlatformError(f"{text} failed, so it is nothing to start from: {best.end.reason}")
    points = []
    taken: Counter[tuple[str | None, str | None]] = Counter()
    for trial in reference.trials():
        network = network_of(trial.start.config)
        if taken[network] < MOST_STARTING_POINTS:
            taken[network] += 1
            points.append(StartingPoint(trial=f"{reference.folder.name}/{trial.number}", config=trial.start.config))
    return points


def choose_starting_points(
    request: SearchRequest, space: Space, tasks: Sequence[str], home: Home
) -> list[StartingPoint]:
    """For a new search: the best configs of `request.start_from` whose network its space has."""
    if request.start_from is None:
        return []
    try:
        candidates = best_configs(request.start_from, home)
    except PlatformError as error:
        if not request.laptop_configs:
            raise PlatformError(f"--start-from: {error}") from error
        candidates = request.laptop_configs
    usable = [point for point in candidates if _first_match(space, tasks, point)]
    if not usable:
        networks = dict.fromkeys(" on ".join(filter(None, network_of(point.config))) for point in candidates)
        raise PlatformError(
            f"--start-from {request.start_from}: the space {space.source} has none of its networks "
            f"({', '.join(networks)}). Give a --space that has one."
        )
    return usable[:MOST_STARTING_POINTS]


def starting_points_of(stage: Stage, space: Space, settings: SearchSettings) -> list[NearestPoint]:
    """The points that a stage tries first, best first. Two configs may come to the same one."""
    matches = (_match(stage, space, settings.tasks, point) for point in settings.starting_points)
    return [match for match in matches if match is not None]


def describe_starting_points(space: Space, settings: SearchSettings) -> list[str]:
    """A line for each config, with what this space changes about it."""
    lines = []
    for point in settings.starting_points:
        match = _first_match(space, settings.tasks, point)
        if match is None:
            lines.append(f"Not starting from {point.trial}, since its branch is left out.")
        elif not match.changes:
            lines.append(f"Starting from {point.trial}.")
        else:
            changes = [f"{path} {was} -> {now}" for path, (was, now) in match.changes.items()]
            shown = ", ".join(changes[:_MOST_CHANGES_SHOWN])
            if len(changes) > _MOST_CHANGES_SHOWN:
                shown += f" and {len(changes) - _MOST_CHANGES_SHOWN} more"
            lines.append(f"Starting from {point.trial}, moved into this space: {shown}.")
    return lines


def _match(stage: Stage, space: Space, tasks: Sequence[str], point: StartingPoint) -> NearestPoint | None:
    if stage.start_from:
        # Such a stage goes on from this search's own trials.
        return None
    return nearest_point([space.root, space.stage_scopes[stage.name]], tasks, point.config)


def _first_match(space: Space, tasks: Sequence[str], point: StartingPoint) -> NearestPoint | None:
    matches = (_match(stage, space, tasks, point) for stage in space.plan.stages)
    return next((match for match in matches if match is not None), None)
