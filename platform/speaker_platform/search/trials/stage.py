"""One stage of a search: what it starts from and which point it visits next."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked
from speaker_platform.search.trials.study import Study
from speaker_platform.spaces.distributions import Choice, Distribution, Fixed
from speaker_platform.spaces.plan import Stage
from speaker_platform.spaces.space import ALL_TASKS, ONLY_TASK, Choose, Point, Scope, Space, draw, enumerate_draws
from speaker_trainers.config import TrialConfig

PARENT = "parent"
# The part of a TPE stage that is divided equally among the outermost branches. The sampler spends the rest.
_GUARANTEED_SHARE = 0.6
# Trials that come to nothing take no time, so a branch of them would be owed its share for ever.
_BARREN_TRIALS_TO_FORFEIT = 5


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class StageRun:
    def __init__(self, space: Space, stage: Stage, record: SearchRecord) -> None:
        self.stage, self._record, self._trial_seed = stage, record, space.plan.trial_seed
        self._scopes = [space.stage_scopes[stage.name]] if stage.start_from else space.lineages(stage)[0]
        self._parents = self._pick_parents()
        self._inheritance = {number: _settings_of(trial, space, record) for number, (trial, _) in self._parents.items()}
        self.trials = [trial for trial in record.trials.values() if trial.start.stage == stage.name]
        settings = record.settings
        self._fork = next((fork.choice for scope in self._scopes for fork in scope.forks), None)
        seed = derive_seed(settings.seed, len(record.trials), 1)
        self.study = Study(stage, settings.objectives, seed, self._draw, self._fork.name if self._fork else None)
        for trial in self.trials:
            self.study.replay(trial)
        self._grid: list[dict[str, Any]] | None = None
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
        """For a budget that may end first: the branches take turns, so that each is sampled, not one exhausted."""
        if self._grid:
            random.Random(self._record.settings.seed).shuffle(self._grid)
            turns: dict[Any, Iterator[int]] = defaultdict(itertools.count)
            self._grid.sort(key=lambda choices: next(turns[self._fork and choices[self._fork.name]]))
            # However soon it ends, there is then a model for every task.
            whole = next((each for each in self._grid if self._trains_every_task(each)), self._grid[0])
            self._grid.sort(key=lambda choices: choices is not whole)

    def _trains_every_task(self, choices: dict[str, Any]) -> bool:
        return len(self._draw(lambda each: choices[each.name]).config["tasks"]) == len(self._record.settings.tasks)

    @property
    def inherited(self) -> list[int]:
        """The trials whose weights this stage starts from."""
        return [number for number, (_, weights) in self._parents.items() if weights]

    @property
    def lacks_parents(self) -> bool:
        return bool(self.stage.start_from) and not self._parents

    def next_trial(self, *, elapsed: float | None, is_subset: bool) -> events.TrialStarted:
        """With `elapsed`, branches share time; without, they share trials."""
        number, settings = len(self._record.trials), self._record.settings
        fixed = self._grid.pop(0) if self._grid else self._owed_branch(elapsed)
        choices, point = self.study.ask(number, fixed)
        parent, inherits = self._parents.get(choices.get(PARENT, -1), (None, False))
        try:
            config = TrialConfig.model_validate(point.config).model_dump(mode="json")
        except ValueError:
            # The trial fails with this error when it is placed.
            config = point.config
        return events.TrialStarted(
            number=number,
            stage=self.stage.name,
            seed=derive_seed(settings.seed, number) if self._trial_seed is None else self._trial_seed,
            choices=choices,
            config=config,
            inherits=parent.number if parent and inherits else None,
            grid_points=None if self._grid is None else len(self.trials) + 1 + len(self._grid),
            whole=not is_subset and len(config["tasks"]) == len(settings.tasks),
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

    def _owed_branch(self, elapsed: float | None) -> dict[str, Any]:
        """Each outermost branch starts from its typical point, and is never starved by an early favourite."""
        if self.stage.sampler != "tpe" or (fork := self._fork) is None:
            return {}
        used: dict[str, list[float]] = {branch: [] for branch in fork.values}
        for trial in self.trials:
            spent = 1.0 if elapsed is None else trial.end.seconds if trial.end else elapsed - trial.start.elapsed
            used[trial.start.choices[fork.name]].append(spent)
        fruitful = {trial.start.choices[fork.name] for trial in self.trials if not trial.is_barren}
        used = {name: each for name, each in used.items() if name in fruitful or len(each) < _BARREN_TRIALS_TO_FORFEIT}
        if not used:
            return {}
        neediest = min(used, key=lambda branch: (bool(used[branch]), sum(used[branch])))
        if not used[neediest]:
            return self._typical_point({fork.name: neediest})
        is_owed = sum(used[neediest]) < _GUARANTEED_SHARE * sum(map(sum, used.values())) / len(used)
        return {fork.name: neediest} if is_owed else {}

    def _typical_point(self, chosen: dict[str, Any]) -> dict[str, Any]:
        self._draw(lambda distribution: chosen.setdefault(distribution.name, _typical_value(distribution)))
        return chosen


def _settings_of(trial: TrialRecord, space: Space, record: SearchRecord) -> Scope:
    """Not just its config: that lacks the fields which had no effect for it, but may have for its children."""
    choices = trial.start.choices
    base = _settings_of(record.trials[choices[PARENT]], space, record) if PARENT in choices else space.root
    fields = base.resolve(lambda fork: choices[fork.name])
    fields |= space.stage_scopes[trial.start.stage].resolve(lambda fork: choices[fork.name])
    fields.pop(("tasks", ONLY_TASK), None)
    fixed = {
        path: each if isinstance(each, Fixed) else Fixed(choices.get(each.name, _typical_value(each)), each.line)
        for path, each in fields.items()
    }
    return Scope(fixed | Scope.of_config({"tasks": trial.start.config["tasks"]}).fields)


def _typical_value(distribution: Distribution) -> Any:
    """The first of a choice, the middle of a range."""
    if isinstance(distribution, Choice):
        return distribution.values[0]
    low, high = distribution.low, distribution.high
    if distribution.kind == "int":
        return int(low + high) // 2
    return min(high, max(low, math.sqrt(low * high))) if distribution.kind == "log_uniform" else (low + high) / 2
