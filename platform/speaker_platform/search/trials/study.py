"""The Optuna study of one stage. It lives in memory and is rebuilt from the journal."""

from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from speaker_platform.record.state import TaskSet, TrialRecord
from speaker_platform.search.trials.algorithms import FAMILY, TASKS, BranchwiseTpe, FamilyPruner, curve_steps
from speaker_platform.spaces.distributions import Choice, Distribution
from speaker_platform.spaces.plan import Stage
from speaker_platform.spaces.space import Choose, Point
from speaker_trainers.tasks.objective import Objective

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    """Proposes a stage's trials and decides which to prune. Trials go by their numbers in the journal."""

    def __init__(
        self, stage: Stage, objectives: list[Objective], seed: int, drawing: Callable[[Choose], Point], fork: str | None
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._objectives, self._drawing = objectives, drawing
        # Optuna prunes on one objective only.
        self._prunes = stage.prunes and len(objectives) == 1
        sampler = BranchwiseTpe(fork, seed) if stage.sampler == "tpe" else optuna.samplers.RandomSampler(seed)
        self.optuna = optuna.create_study(
            directions=["minimize"] * len(objectives), sampler=sampler, pruner=FamilyPruner()
        )
        self._open: dict[int, optuna.Trial] = {}
        self._reported: dict[int, int] = {}

    def ask(self, number: int, fixed: Mapping[str, Any], tasks: TaskSet) -> tuple[dict[str, Any], Point]:
        """A new trial's choices and config. The sampler fills in what `fixed` leaves open, from trials of `tasks`."""
        if fixed:
            self.optuna.enqueue_trial(dict(fixed))
        trial = self._open[number] = self.optuna.ask()
        trial.set_user_attr(TASKS, tasks)
        point = self._drawing(lambda distribution: _suggest(trial, distribution))
        return trial.params, point

    def replay(self, trial: TrialRecord) -> None:
        """Adds a trial from the journal."""
        choices = trial.start.choices
        if trial.end is None:
            self.ask(trial.number, choices, trial.tasks)
            return
        distributions = {}

        def recall(distribution: Distribution) -> Any:
            distributions[distribution.name] = _to_optuna(distribution)
            return choices[distribution.name]

        self._drawing(recall)
        state, values = self._outcome(trial)
        self.optuna.add_trial(
            optuna.trial.create_trial(
                state=state,
                values=values,
                params=choices,
                distributions=distributions,
                user_attrs={TASKS: trial.tasks, FAMILY: (trial.family, trial.share)},
                intermediate_values=self._steps(trial),
            )
        )

    def should_prune(self, trial: TrialRecord) -> bool:
        """Also reports the steps that the trial has passed since the last call."""
        reported = self._reported.get(trial.number, 0)
        new_steps = {step: value for step, value in self._steps(trial).items() if step > reported}
        running = self._open[trial.number]
        if not reported:
            running.set_user_attr(FAMILY, (trial.family, trial.share))
        for step, value in new_steps.items():
            running.report(value, step)
            self._reported[trial.number] = step
        return bool(new_steps) and self._prunes and running.should_prune()

    def tell(self, trial: TrialRecord) -> None:
        state, values = self._outcome(trial)
        self._reported.pop(trial.number, None)
        self.optuna.tell(self._open.pop(trial.number), values if state == TrialState.COMPLETE else None, state)

    def _outcome(self, trial: TrialRecord) -> tuple[TrialState, list[float] | None]:
        if trial.state != "complete":
            return _STATES[trial.state], None
        # A trial without an objective's task is only ever compared with others that lack it too.
        return TrialState.COMPLETE, [each.for_tasks(trial.tasks).cost(trial.metrics) for each in self._objectives]

    def _steps(self, trial: TrialRecord) -> dict[int, float]:
        if len(self._objectives) > 1:
            return {}
        costs = [trial.objective.cost(epoch) for epoch in trial.curve]
        return curve_steps(costs, trial.stored_config.training.most_epochs)


def _to_optuna(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice):
        return CategoricalDistribution(distribution.values)
    if distribution.kind == "int":
        return IntDistribution(int(distribution.low), int(distribution.high))
    return FloatDistribution(distribution.low, distribution.high, log=distribution.kind == "log_uniform")


def _suggest(trial: optuna.Trial, distribution: Distribution) -> Any:
    name = distribution.name
    if isinstance(distribution, Choice):
        return trial.suggest_categorical(name, distribution.values)
    if distribution.kind == "int":
        return trial.suggest_int(name, int(distribution.low), int(distribution.high))
    return trial.suggest_float(name, distribution.low, distribution.high, log=distribution.kind == "log_uniform")
