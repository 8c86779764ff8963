"""A search as its journal tells it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from speaker_platform.record import events
from speaker_platform.record.curves import Curve
from speaker_platform.record.fits import Fit, FitData
from speaker_platform.record.settings import Budget
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.tasks.constraints import Latency
from speaker_trainers.tasks.objective import CROSS_VALIDATED, LATENCY, RELATIVE_ERROR, Objective

OUT_OF_TIME = "out of time"
# Tasks in alphabetical order. Only trials with the same tasks have scores that can be ranked.
TaskSet = tuple[str, ...]


class Family(NamedTuple):
    """Trials that differ only in their hyperparameters.

    A trial is pruned against its family, each family keeps its best weights, and finalists come from several.
    """

    branches: tuple[str, ...]
    backbone: str
    encoder: str | None
    tasks: TaskSet


@dataclass(eq=False)
class TrialRecord:
    """One trial: how it started, its metrics at each epoch so far, and how it ended, if it has."""

    start: events.TrialStarted
    # The search's, unless the trial lacks that one's task.
    objective: Objective
    curve: Curve = field(default_factory=Curve)
    best_epoch: int | None = None
    end: events.TrialEnded | None = None
    # None unless it was timed.
    latency: Latency | None = None

    @property
    def number(self) -> int:
        return self.start.number

    @property
    def fit(self) -> Fit:
        """What was run for it. That stored its weights, or else its folds' held-out outputs."""
        return Fit(trial=self.number, data=FitData.every_fold() if self.start.is_cross_validated else None)

    @property
    def share(self) -> float:
        """Of the training speakers."""
        return self.start.data.share if self.start.data else 1.0

    @cached_property
    def config(self) -> TrialConfig:
        """Raises ValueError for a trial that failed because its config is not valid."""
        return TrialConfig.model_validate(self.start.config)

    @cached_property
    def stored_config(self) -> TrialConfig:
        """`config` as it was stored, unchecked, for rules that must work on every trial of every journal."""
        return TrialConfig.unchecked(self.start.config)

    def config_for_refit(self) -> TrialConfig:
        """For a repeat that has no rows to choose an epoch on: it stops at this trial's best, or ends its cycle."""
        training = self.config.training
        epochs = len(self.curve) if training.schedule == "one_cycle" else (self.best_epoch or 0) + 1
        return self.config.model_copy(update={"training": training.model_copy(update={"epochs": epochs})})

    @property
    def state(self) -> str:
        return self.end.state if self.end else "running"

    @property
    def has_result(self) -> bool:
        """Whether it can be ranked: it ran to its end, or was stopped only by the clock."""
        return self.end is not None and self.end.weights_bytes > 0

    @property
    def produced_no_result(self) -> bool:
        """Whether it came to nothing by itself: it failed, or violated a constraint and was not trained."""
        return self.end is not None and self.end.reason != OUT_OF_TIME and (self.state == "failed" or not self.curve)

    @property
    def kept_epoch(self) -> dict[str, float]:
        """The best epoch as it was reported, with the trial's latency if it was timed."""
        if self.best_epoch is None:
            return {}
        best = self.curve[self.best_epoch]
        return best | {LATENCY: self.latency.total} if self.latency else best

    @property
    def metrics(self) -> dict[str, float]:
        """What it is judged by: the best epoch's, cross-validated if it was, and else on the validation speakers."""
        reported = self.kept_epoch
        plain = (name for name in reported if not name.startswith(CROSS_VALIDATED))
        return {name: reported.get(CROSS_VALIDATED + name, reported[name]) for name in plain}

    @property
    def cost(self) -> float:
        return self.cost_by(self.objective)

    def cost_by(self, objective: Objective, *, on_validation: bool = False) -> float:
        """Of the best epoch. Every trial has a score `on_validation`, so by that any two can be compared."""
        assert self.best_epoch is not None
        prefix = CROSS_VALIDATED if self.start.is_cross_validated and not on_validation else ""
        value = self.curve.value(self.best_epoch, prefix + objective.name)
        return -value if objective.is_maximised else value

    @property
    def relative_objective(self) -> Objective:
        """The error of the objective's task, or of all tasks, in units of the no-audio baseline's."""
        return Objective(RELATIVE_ERROR, self.objective.task)

    @property
    def branches(self) -> list[str]:
        return [value for name, value in self.start.choices.items() if name.endswith("one_of")]

    @cached_property
    def tasks(self) -> TaskSet:
        return tuple(sorted(self.start.config["tasks"]))

    @cached_property
    def family(self) -> Family:
        features = self.stored_config.features
        encoder = features.encoder if features.kind == "encoder" else None
        return Family(tuple(self.branches), self.stored_config.model.backbone, encoder, self.tasks)

    def add_epochs(self, first: int, curve: list[dict[str, float]]) -> None:
        """Epochs repeated after a checkpoint replace the earlier attempt's."""
        self.curve.replace_from(first, curve)
        if self.stored_config.training.keep == "last":
            self.best_epoch = len(self.curve) - 1
            return
        unchanged_best = [self.best_epoch] if self.best_epoch is not None and self.best_epoch < first else range(first)
        epochs = [*unchanged_best, *range(first, len(self.curve))]
        self.best_epoch = min(epochs, key=lambda epoch: self.objective.cost(self.curve[epoch]), default=None)


def rankings(trials: Iterable[TrialRecord]) -> list[list[TrialRecord]]:
    """Those that ended with a result, best first, in a list for each set of tasks. The largest set comes first."""
    by_tasks: dict[TaskSet, list[TrialRecord]] = defaultdict(list)
    for trial in trials:
        if trial.has_result:
            by_tasks[trial.tasks].append(trial)
    lists = []
    for tasks in sorted(by_tasks, key=lambda tasks: (-len(tasks), tasks)):
        costs = comparable_costs(by_tasks[tasks], by_tasks[tasks][0].objective)
        lists.append([trial for _, _, trial in sorted((cost, trial.number, trial) for trial, cost in costs.items())])
    return lists


def comparable_costs(trials: Sequence[TrialRecord], objective: Objective) -> dict[TrialRecord, float]:
    """Costs by which trials can be ranked, whether or not they were cross-validated.

    A few validation speakers may be easier or harder than all speakers together. So a trial that was scored only on
    them is placed by its difference there from the best cross-validated trial.
    """
    costs = {trial: trial.cost_by(objective) for trial in trials}
    leader = min((each for each in trials if each.start.is_cross_validated), key=costs.__getitem__, default=None)
    if leader is None:
        return costs
    offset = costs[leader] - leader.cost_by(objective, on_validation=True)
    return {trial: cost if trial.start.is_cross_validated else cost + offset for trial, cost in costs.items()}


def gaps_to_leader(trials: Iterable[TrialRecord]) -> dict[TrialRecord, float]:
    """How far each that has a result is behind the best, by `relative_objective`. All must have the same tasks."""
    results = [trial for trial in trials if trial.has_result]
    if not results:
        return {}
    costs = comparable_costs(results, results[0].relative_objective)
    least = min(costs.values())
    return {trial: cost - least for trial, cost in costs.items()}


def ranked(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The rankings in one list. Trials with more tasks come first, and sets of as many tasks take turns."""
    places = {trial: place for ranking in rankings(trials) for place, trial in enumerate(ranking)}
    return sorted(places, key=lambda trial: (-len(trial.tasks), places[trial]))


def _costs_on(trials: Sequence[TrialRecord], objective: Objective) -> dict[TrialRecord, float]:
    if objective.name == LATENCY:
        return {trial: trial.latency.total if trial.latency else math.inf for trial in trials}
    return comparable_costs(trials, objective) if trials else {}


def _unbeaten(by_objective: Sequence[dict[TrialRecord, float]]) -> list[TrialRecord]:
    """From each objective's costs, the trials that no other beats on all. They are those of the first, in its order."""
    costs = {trial: [each[trial] for each in by_objective] for trial in by_objective[0]}
    front: list[list[float]] = []
    for own in sorted(costs.values()):
        if not any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in front):
            front.append(own)
    return [trial for trial in costs if costs[trial] in front]


class SearchRecord:
    """The state of a search, built by applying its journal's events in order."""

    def __init__(self, created: events.Created) -> None:
        self.created = created
        self.name, self.settings = created.name, created.settings
        self.opened: events.Opened | None = None
        # They differ only for a search of format 1 whose speakers have since been joined.
        self.first_prepared: events.Prepared | None = None
        self.prepared: events.Prepared | None = None
        # The latest verdicts, by each kind of device's name.
        self.devices: dict[str, events.DeviceChecked] = {}
        # None in a search of format 1, until it is next opened.
        self.feature_origin: FeatureOrigin | None = None
        self.closed: events.Closed | None = None
        self._before_opening: tuple[events.Opened | None, events.Closed | None] = (None, None)
        self.notes: list[str] = []
        self.activity = ""
        self.trials: dict[int, TrialRecord] = {}
        # The first measurement of each of `Latency.parts`. Later trials take it over.
        self.known_latencies: dict[str, float] = {}
        # The latest end of every other fit, by its name.
        self.fits: dict[str, events.FitEnded] = {}
        self.models: dict[str, events.Chosen] = {}
        # The latest test of each model on each corpus.
        self.tests: list[events.Tested] = []
        self.test_uses = 0
        self.evaluations: list[events.Evaluated] = []
        # The latest comparison of each of the space's tables, by its name.
        self.tabulated: dict[str, events.Tabulated] = {}
        # The latest result of each experiment, the newest last.
        self.ablations: list[events.Ablated] = []
        self.registrations: list[events.Registered] = []
        self._spent_budget: Budget | None = None
        self.last: events.Event = created

    def apply(self, event: events.Event) -> None:
        self.last = event
        match event:
            case events.Withdrawn():
                self.opened, self.closed = self._before_opening
            case events.Opened():
                self._before_opening = (self.opened, self.closed)
                self.opened, self.closed, self.notes, self.activity = event, None, [], ""
            case events.Note():
                self.notes.append(event.text)
            case events.Activity():
                self.activity = event.text
            case events.Prepared():
                self.first_prepared = self.first_prepared or event
                self.prepared = event
            case events.DeviceChecked():
                self.devices[event.name] = event
            case events.FeaturesPinned():
                self.feature_origin = event.origin
            case events.TrialStarted():
                self._spent_budget = None
                self.trials[event.number] = TrialRecord(event, self.settings.objective.for_tasks(event.config["tasks"]))
            case events.Epochs():
                self.trials[event.number].add_epochs(event.first, event.curve)
            case events.Timed():
                self.known_latencies = event.latency.parts | self.known_latencies
                self.trials[event.number].latency = self._as_first_measured(event.latency)
            case events.TrialEnded():
                self.trials[event.number].end = event
            case events.FitEnded():
                self.fits[event.fit.name] = event
            case events.TrialsDone():
                self._spent_budget = event.budget
            case events.Chosen():
                self.models[event.model] = event
            case events.Tested():
                if earlier := self.test_of(event.model, event.corpus):
                    self.tests.remove(earlier)
                self.tests.append(event)
                self.test_uses += 1
            case events.Evaluated():
                self.evaluations.append(event)
                self.test_uses += len(event.scores)
            case events.Tabulated():
                self.tabulated[event.table] = event
            case events.Ablated():
                self.ablations = [*(each for each in self.ablations if each.name != event.name), event]
            case events.Registered():
                self.registrations.append(event)
            case events.Unregistered():
                self.registrations = [each for each in self.registrations if each.model != event.model]
            case events.Closed():
                self.closed = event

    def _as_first_measured(self, own: Latency) -> Latency:
        """Two workers may time the same part at once. Noise must not put a trial on the front before its equal."""
        same, cap = own.with_parts(self.known_latencies), self.settings.max_latency_ms or math.inf
        # The worker has already held its own measurement against the cap.
        return same if (same.total > cap) == (own.total > cap) else own

    def wants_trials(self, budget: Budget) -> bool:
        return budget != self._spent_budget

    def counts(self) -> dict[str, int]:
        states = Counter(trial.state for trial in self.trials.values())
        return {state: states[state] for state in ("complete", "pruned", "failed")}

    def has_every_task(self, trial: TrialRecord) -> bool:
        return len(trial.tasks) == len(self.settings.tasks)

    def leaderboards(self) -> list[list[TrialRecord]]:
        """A ranking for each set of tasks that has a result. The contenders' comes first."""
        boards = []
        for trials in rankings(self.trials.values()):
            on_all_rows = [trial for trial in trials if trial.start.is_full_fidelity]
            boards.append(on_all_rows or trials)
        return boards

    def contenders(self) -> list[TrialRecord]:
        """The trials that can win, best first. One that saw only a subset can if the budget allowed no other."""
        trials = ranked(each for each in self.trials.values() if self.has_every_task(each))
        return [trial for trial in trials if trial.start.is_full_fidelity] or trials

    def pareto_front(self) -> list[TrialRecord]:
        """The contenders that no other beats on every objective."""
        trials = self.contenders()
        return _unbeaten([_costs_on(trials, each) for each in self.settings.all_objectives])

    def timed_scores(self) -> dict[TrialRecord, float]:
        """The objective of each contender that was timed, on one scale whether or not it was cross-validated."""
        objective = self.settings.objective
        costs = _costs_on(self.contenders(), objective)
        return {trial: -cost if objective.is_maximised else cost for trial, cost in costs.items() if trial.latency}

    def latency_front(self) -> list[TrialRecord]:
        """Of the contenders that were timed, those that no other beats on both error and latency. The fastest first."""
        trials = self.contenders()
        latencies = _costs_on([trial for trial in trials if trial.latency], Objective(LATENCY))
        return sorted(_unbeaten([latencies, _costs_on(trials, self.settings.objective)]), key=latencies.__getitem__)

    def latency_of(self, model: events.Chosen) -> float | None:
        """In milliseconds, as the sum of its parts. None unless all were timed."""
        timed = [latency for member in model.members if (latency := self.trials[member.trial].latency)]
        return Latency.together(timed).total if len(timed) == len(model.members) else None

    def winner(self) -> events.Chosen | None:
        """The model chosen last."""
        return next((model for model in reversed(self.models.values()) if model.role == "winner"), None)

    def test_of(self, model: str, corpus: str = "") -> events.Tested | None:
        return next((test for test in self.tests if (test.model, test.corpus) == (model, corpus)), None)

    def registration_of(self, model: str) -> events.Registered | None:
        return next((each for each in reversed(self.registrations) if each.model == model), None)
