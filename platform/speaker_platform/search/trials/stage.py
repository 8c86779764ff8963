"""One stage of a search: what it starts from and which point it visits next."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from speaker_platform.record import events
from speaker_platform.record.fits import FitData
from speaker_platform.record.state import SearchRecord, TaskSet, TrialRecord, ranked
from speaker_platform.search.starting_points import starting_points_of
from speaker_platform.search.trials.racing import STARTING_SHARE, RaceClock, earned_promotion, next_branch
from speaker_platform.search.trials.sharing import Choices, TaskSets, deciding_tasks, least_served
from speaker_platform.search.trials.study import Study
from speaker_platform.spaces.distributions import Choice, Fixed, typical_value
from speaker_platform.spaces.plan import Stage
from speaker_platform.spaces.space import ALL_TASKS, ONLY_TASK, Choose, Point, Scope, Space, draw, enumerate_draws
from speaker_trainers.config import TrialConfig

PARENT = "parent"


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def stage_data(stage: Stage) -> FitData:
    """What a stage's trials train on."""
    if stage.subset is None:
        return FitData()
    return FitData(most_training_clips=stage.subset.train, most_validation_clips=stage.subset.validation)


class StageRun:
    """The state of one stage, rebuilt from the record. The caller adds each trial that it starts to `trials`."""

    def __init__(self, space: Space, stage: Stage, record: SearchRecord, *, has_folds: bool = False) -> None:
        """`has_folds` says whether the corpus's speakers can be divided into folds."""
        self.stage, self._record, self._trial_seed = stage, record, space.plan.trial_seed
        self.data = stage_data(stage)
        self._scopes = [space.stage_scopes[stage.name]] if stage.start_from else space.lineages(stage)[0]
        self._parents = self._pick_parents()
        self._inheritance = {number: _settings_of(trial, space, record) for number, (trial, _) in self._parents.items()}
        self.trials = [trial for trial in record.trials.values() if trial.start.stage == stage.name]
        settings = record.settings
        self._fork = next((fork.choice for scope in self._scopes for fork in scope.forks), None)
        seed = derive_seed(settings.seed, len(record.trials), 1)
        self.study = Study(stage, settings.all_objectives, seed, self._draw, self._fork.name if self._fork else None)
        for trial in self.trials:
            self.study.replay(trial)
        # A table compares stored weights, and a subset is there to save time.
        self._cross_validates = has_folds and stage.subset is None and not space.plan.tables
        self._cheap_branches = [
            branch for branch in (self._fork.values if self._fork else ()) if self._is_cheap(branch)
        ]
        self._task_sets = TaskSets(self._draw_tasks)
        self._given_points = starting_points_of(stage, space, settings)
        self._starting_points = list(self._given_points)
        self._grid: list[Choices] | None = None
        only = self._scopes[-1].fields.get(("tasks", ONLY_TASK))
        is_for_another_task = isinstance(only, Fixed) and only.value not in (*settings.tasks, ALL_TASKS)
        if is_for_another_task or self.lacks_parents:
            self._grid = []
        elif stage.sampler == "grid":
            visited = [trial.start.choices for trial in self.trials]
            self._grid = [choices for choices, _ in enumerate_draws(self._draw) if choices not in visited]

    @property
    def points_left(self) -> float:
        return math.inf if self._grid is None else len(self._grid)

    def spread_grid(self) -> None:
        """Reorders the grid for a budget that may end before it does, so that the branches take turns."""
        if self._grid:
            random.Random(self._record.settings.seed).shuffle(self._grid)
            turns: dict[Any, Iterator[int]] = defaultdict(itertools.count)
            self._grid.sort(key=lambda choices: next(turns[self._fork and choices[self._fork.name]]))
            # However soon it ends, there is then a model for every task.
            every_task = tuple(sorted(self._record.settings.tasks))
            whole = next((each for each in self._grid if self._tasks_of(each) == every_task), self._grid[0])
            self._grid.sort(key=lambda choices: choices is not whole)

    def _tasks_of(self, choices: Choices) -> TaskSet:
        return tuple(sorted(self._draw_tasks(lambda each: choices[each.name]).config["tasks"]))

    @property
    def inherited(self) -> list[int]:
        """The trials whose weights this stage starts from."""
        return [number for number, (_, weights) in self._parents.items() if weights]

    @property
    def lacks_parents(self) -> bool:
        return bool(self.stage.start_from) and not self._parents

    @property
    def has_tried_every_branch(self) -> bool:
        if self._fork is None:
            return True
        return {trial.start.choices[self._fork.name] for trial in self.trials if trial.end} >= set(self._fork.values)

    def next_trial(self, *, clock: RaceClock | None, is_subset: bool) -> events.TrialStarted:
        """The event that starts a new trial. With a `clock`, branches share time; without, they share trials."""
        number, settings = len(self._record.trials), self._record.settings
        tasks, fixed = self._next_fixed_choices(clock)
        choices, point = self.study.ask(number, fixed, tasks)
        parent, inherits = self._parents.get(choices.get(PARENT, -1), (None, False))
        if inherits:
            # Inherited weights are on all inputs, and only plain descent can go on from them.
            point.config["training"].pop("components", None)
        valid = _validated(point)
        # An invalid one fails with its error when it is placed.
        config = valid.model_dump(mode="json") if valid else point.config
        is_cross_validated = self._cross_validates and valid is not None and valid.trains_on_components
        data = self.data
        if clock and not is_cross_validated and self._starts_on_a_share(choices):
            data, is_subset = FitData(share=STARTING_SHARE), True
        return events.TrialStarted(
            number=number,
            stage=self.stage.name,
            seed=derive_seed(settings.seed, number) if self._trial_seed is None else self._trial_seed,
            choices=choices,
            config=config,
            inherits=parent.number if parent and inherits else None,
            grid_points=None if self._grid is None else len(self.trials) + 1 + len(self._grid),
            data=data,
            is_cross_validated=is_cross_validated,
            is_full_fidelity=not is_subset and len(config["tasks"]) == len(settings.tasks),
        )

    def _pick_parents(self) -> dict[int, tuple[TrialRecord, bool]]:
        parents: dict[int, tuple[TrialRecord, bool]] = {}
        for pick in self.stage.start_from:
            earlier = (trial for trial in self._record.trials.values() if trial.start.stage == pick.stage)
            matching = ranked(earlier)
            if pick.branches:
                leaders = (next((each for each in matching if name in each.branches), None) for name in pick.branches)
                matching = ranked(set(filter(None, leaders)))
            parents |= {trial.number: (trial, pick.weights) for trial in matching[: pick.top]}
        return parents

    def _draw(self, choose: Choose) -> Point:
        scopes: Sequence[Scope] = self._scopes
        if self._parents:
            parent, _ = self._parents[choose(Choice(PARENT, tuple(self._parents), 0))]
            scopes = [self._inheritance[parent.number], *scopes]
        return draw(scopes, self._record.settings.tasks, choose)

    def _draw_tasks(self, choose: Choose) -> Point:
        """A point whose tasks are right, drawn with as few choices as decide them."""
        scopes = [deciding_tasks(scope) for scope in self._scopes]
        return draw(scopes, self._record.settings.tasks, choose)

    def _next_fixed_choices(self, clock: RaceClock | None) -> tuple[TaskSet, Choices]:
        """The next trial's tasks, and those of its choices that are not left to the sampler."""
        while self._starting_points:
            first = self._starting_points.pop(0)
            if self._claim(first.choices):
                return first.tasks, first.choices
        if self._grid:
            point = self._grid.pop(0)
            return self._tasks_of(point), point
        elapsed = clock.now if clock else None
        tasks = self._task_sets.next_set(self.trials, elapsed)
        peers = [trial for trial in self.trials if trial.tasks == tasks]
        fixed = self._task_sets.next_route(tasks, peers)
        if self.stage.sampler != "tpe" or (fork := self._fork) is None:
            return tasks, fixed
        by_branch: dict[str, list[TrialRecord]] = {branch: [] for branch in fork.values}
        for trial in peers:
            by_branch[trial.start.choices[fork.name]].append(trial)
        if fork.name not in fixed and self._races:
            fixed[fork.name] = next_branch(by_branch, self._cheap_branches, clock)
        elif fork.name not in fixed:
            fixed[fork.name] = least_served(by_branch, elapsed)
        own = by_branch[fixed[fork.name]]
        if promoted := earned_promotion(own):
            return tasks, promoted.start.choices
        return tasks, fixed if own else self._typical_point(fixed)

    @property
    def _races(self) -> bool:
        """With several objectives, a branch that trails in one may still be on the front."""
        is_single = len(self._record.settings.objectives) == 1
        return self.stage.sampler == "tpe" and self.stage.shares == "race" and is_single

    def _is_cheap(self, branch: str) -> bool:
        assert self._fork
        if not self._cross_validates or self.lacks_parents:
            return False
        choices = self._typical_point({self._fork.name: branch})
        config = _validated(self._draw(lambda distribution: choices[distribution.name]))
        return config is not None and config.trains_on_components

    def _starts_on_a_share(self, choices: Choices) -> bool:
        """For a costly trial that races against cheap ones. A branch's first is judged on all, as is a promoted one."""
        if not (self._races and self._fork and self._cheap_branches):
            return False
        own = [each for each in self.trials if each.start.choices[self._fork.name] == choices[self._fork.name]]
        is_new = all(trial.start.choices != choices for trial in own)
        is_given = any(point.choices == choices for point in self._given_points)
        return bool(own) and is_new and not is_given

    def _claim(self, choices: Choices) -> bool:
        """Whether no trial has had these choices yet. A grid will then not offer them again."""
        if self._grid is None:
            return all(trial.start.choices != choices for trial in self.trials)
        if choices not in self._grid:
            return False
        self._grid.remove(choices)
        return True

    def _typical_point(self, chosen: Choices) -> Choices:
        self._draw(lambda distribution: chosen.setdefault(distribution.name, typical_value(distribution)))
        return chosen


def _validated(point: Point) -> TrialConfig | None:
    try:
        return TrialConfig.model_validate(point.config)
    except ValueError:
        return None


def _settings_of(trial: TrialRecord, space: Space, record: SearchRecord) -> Scope:
    """Every setting of a trial, fixed, for a later stage to start from.

    Its config would not do: that lacks the fields which had no effect for it, but may have for its children.
    """
    choices = trial.start.choices
    base = _settings_of(record.trials[choices[PARENT]], space, record) if PARENT in choices else space.root
    fields = base.resolve(lambda fork: choices[fork.name])
    fields |= space.stage_scopes[trial.start.stage].resolve(lambda fork: choices[fork.name])
    fields.pop(("tasks", ONLY_TASK), None)
    fixed = {
        path: each if isinstance(each, Fixed) else Fixed(choices.get(each.name, typical_value(each)), each.line)
        for path, each in fields.items()
    }
    return Scope(fixed | Scope.of_config({"tasks": trial.start.config["tasks"]}).fields)
