"""The choices that the sampler is not trusted with: which tasks a trial trains, and equal shares for branches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from speaker_platform.record.state import TaskSet, TrialRecord
from speaker_platform.spaces.space import ONLY_TASK, Choose, FieldPath, Fork, Point, Scope, enumerate_draws

Option = TypeVar("Option")
Choices = dict[str, Any]

# The part of a stage that is divided equally among its sets of tasks. The rest goes to the largest set.
_SHARED_EQUALLY = 0.6
# Trials that come to nothing take no time, so an option that only has such would be owed its share for ever.
_EMPTY_TRIALS_TO_FORFEIT = 5
_ONLY: FieldPath = ("tasks", ONLY_TASK)


def owed_option(trials: Mapping[Option, Sequence[TrialRecord]], elapsed: float | None) -> Option | None:
    """Given each option's trials so far, the first that has had none, else one that is behind its share.

    With `elapsed`, the journal's clock, options share time. Without, they share trials.
    """
    spent = {}
    for option, own in trials.items():
        if not own:
            return option
        if not has_forfeited(own):
            spent[option] = sum(spent_on(trial, elapsed) for trial in own)
    if not spent:
        return None
    neediest = min(spent, key=lambda option: spent[option])
    share = _SHARED_EQUALLY * sum(spent.values()) / len(spent)
    return neediest if spent[neediest] < share else None


def has_forfeited(trials: Sequence[TrialRecord]) -> bool:
    return len(trials) >= _EMPTY_TRIALS_TO_FORFEIT and all(trial.produced_no_result for trial in trials)


def spent_on(trial: TrialRecord, elapsed: float | None) -> float:
    if elapsed is None:
        return 1.0
    return trial.end.seconds if trial.end else elapsed - trial.start.elapsed


def deciding_tasks(scope: Scope) -> Scope:
    """Just the part of a scope that decides which tasks are trained: `tasks.only`, and the forks that lead to it."""
    fields = {_ONLY: scope.fields[_ONLY]} if _ONLY in scope.fields else {}
    forks = []
    for fork in scope.forks:
        branches = {name: deciding_tasks(branch) for name, branch in fork.branches.items()}
        if any(branch.fields or branch.forks for branch in branches.values()):
            forks.append(Fork(fork.choice, branches))
    return Scope(fields, forks)


class TaskSets:
    """The sets of tasks that a stage's trials can train, and the choices that lead to each.

    Scores on different tasks cannot be ranked: a sampler would take the easiest task for the best setting, and starve
    the trials that train every task, which alone can win. So it is told the tasks, and chooses the rest.
    """

    def __init__(self, draw_tasks: Callable[[Choose], Point]) -> None:
        """`draw_tasks` must ask only for the choices that decide the tasks."""
        self._routes: dict[TaskSet, list[Choices]] = defaultdict(list)
        for choices, point in enumerate_draws(draw_tasks):
            self._routes[tuple(sorted(point.config["tasks"]))].append(choices)
        self._largest_first = sorted(self._routes, key=len, reverse=True)

    def next_set(self, trials: Sequence[TrialRecord], elapsed: float | None) -> TaskSet:
        """Each set gets its guaranteed share, and the largest gets the rest."""
        if len(self._largest_first) == 1:
            return self._largest_first[0]
        by_set = {tasks: [trial for trial in trials if trial.tasks == tasks] for tasks in self._largest_first}
        return owed_option(by_set, elapsed) or self._largest_first[0]

    def next_route(self, tasks: TaskSet, trials: Sequence[TrialRecord]) -> Choices:
        """Choices that make a trial train `tasks`. Where several do, they take turns."""
        routes = self._routes[tasks]
        if len(routes) == 1:
            return dict(routes[0])
        uses = Counter(
            place
            for trial in trials
            for place, route in enumerate(routes)
            if route.items() <= trial.start.choices.items()
        )
        return dict(routes[min(range(len(routes)), key=lambda place: uses[place])])


def least_served(trials: Mapping[str, Sequence[TrialRecord]], elapsed: float | None) -> str:
    """Given each branch's trials so far, the first that has had the least time or, without `elapsed`, fewest trials."""
    branches = [branch for branch, own in trials.items() if not has_forfeited(own)] or list(trials)
    return min(branches, key=lambda each: (bool(trials[each]), sum(spent_on(trial, elapsed) for trial in trials[each])))
