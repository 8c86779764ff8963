"""A search as its journal tells it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from speaker_platform.record import events
from speaker_platform.record.settings import Budget, SearchSettings
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.tasks.objective import RELATIVE_ERROR, cost

OUT_OF_TIME = "out of time"


@dataclass(eq=False)
class TrialRecord:
    start: events.TrialStarted
    objective: str
    # False if it lacks the task of the search's objective, and so is judged by another.
    comparable: bool
    curve: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    end: events.TrialEnded | None = None

    @property
    def number(self) -> int:
        return self.start.number

    @property
    def state(self) -> str:
        return self.end.state if self.end else "running"

    @property
    def is_barren(self) -> bool:
        """Whether it came to nothing by itself: it failed, or was too large to be trained."""
        return self.end is not None and self.end.reason != OUT_OF_TIME and (self.state == "failed" or not self.curve)

    @property
    def metrics(self) -> dict[str, float]:
        """Of the best epoch, whose weights are the ones kept."""
        return {} if self.best_epoch is None else self.curve[self.best_epoch]

    @property
    def cost(self) -> float:
        return cost(self.metrics, self.objective)

    @property
    def branches(self) -> list[str]:
        return [value for name, value in self.start.choices.items() if name.endswith("one_of")]

    def add_epochs(self, first: int, curve: list[dict[str, float]]) -> None:
        """Epochs repeated after a checkpoint replace the earlier attempt's."""
        self.curve[first:] = curve
        if self.start.config["training"].get("keep") == "last":
            self.best_epoch = len(self.curve) - 1
            return
        unchanged_best = [self.best_epoch] if self.best_epoch is not None and self.best_epoch < first else range(first)
        epochs = [*unchanged_best, *range(first, len(self.curve))]
        self.best_epoch = min(epochs, key=lambda epoch: cost(self.curve[epoch], self.objective), default=None)


def objective_of(settings: SearchSettings, trained_tasks: Iterable[str]) -> str:
    """A trial that leaves the objective's task out is judged on the tasks it has."""
    has_task = settings.objective.rpartition("_")[0] in trained_tasks
    return settings.objective if has_task else RELATIVE_ERROR


def ranked(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Those that ended with a result, best first."""
    return sorted(
        (trial for trial in trials if trial.end and trial.end.weights_bytes),
        key=lambda trial: (not trial.comparable, trial.cost, trial.number),
    )


class SearchRecord:
    def __init__(self, created: events.Created) -> None:
        self.created = created
        self.name, self.settings = created.name, created.settings
        self.opened: events.Opened | None = None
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
        self.models: dict[str, events.Chosen] = {}
        self.tests: list[events.Tested] = []
        self.evaluations: list[events.Evaluated] = []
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
                self.prepared = event
            case events.DeviceChecked():
                self.devices[event.name] = event
            case events.FeaturesPinned():
                self.feature_origin = event.origin
            case events.TrialStarted():
                self._spent_budget = None
                objective = objective_of(self.settings, event.config["tasks"])
                self.trials[event.number] = TrialRecord(event, objective, objective == self.settings.objective)
            case events.Epochs():
                self.trials[event.number].add_epochs(event.first, event.curve)
            case events.TrialEnded():
                self.trials[event.number].end = event
            case events.TrialsDone():
                self._spent_budget = event.budget
            case events.Chosen():
                self.models[event.model] = event
            case events.Tested():
                self.tests.append(event)
            case events.Evaluated():
                self.evaluations.append(event)
            case events.Registered():
                self.registrations.append(event)
            case events.Closed():
                self.closed = event

    @property
    def test_uses(self) -> int:
        return len(self.tests) + sum(len(each.scores) for each in self.evaluations)

    def wants_trials(self, budget: Budget) -> bool:
        return budget != self._spent_budget

    def counts(self) -> dict[str, int]:
        states = Counter(trial.state for trial in self.trials.values())
        return {state: states[state] for state in ("complete", "pruned", "failed")}

    def contenders(self) -> list[TrialRecord]:
        """The trials that can win, best first. One that saw only a subset can if the budget allowed no other."""
        trials = ranked(
            each for each in self.trials.values() if len(each.start.config["tasks"]) == len(self.settings.tasks)
        )
        return [trial for trial in trials if trial.start.whole] or trials

    def pareto_front(self) -> list[TrialRecord]:
        """The contenders that no other beats on every objective."""
        trials = self.contenders()
        costs = {trial.number: [cost(trial.metrics, each) for each in self.settings.objectives] for trial in trials}
        front: list[list[float]] = []
        for own in sorted(costs.values()):
            if not any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in front):
                front.append(own)
        return [trial for trial in trials if costs[trial.number] in front]

    def winner(self) -> events.Chosen | None:
        """The model chosen last."""
        return next((model for model in reversed(self.models.values()) if model.role == "winner"), None)

    def test_of(self, model: str, corpus: str = "") -> events.Tested | None:
        return next((test for test in self.tests if (test.model, test.corpus) == (model, corpus)), None)

    def registration_of(self, model: str) -> events.Registered | None:
        return next((each for each in reversed(self.registrations) if each.model == model), None)
