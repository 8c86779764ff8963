"""The scheduler, a search's trials and their budget, on a clock that the test sets. The test also plays the workers."""

import math
from types import SimpleNamespace

import pytest

from speaker_platform.errors import PlatformError, Unresumable
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal
from speaker_platform.record.settings import SearchSettings
from speaker_platform.record.state import OUT_OF_TIME
from speaker_platform.search.scheduler import Scheduler
from speaker_platform.search.trials.budget import TrialBudget
from speaker_platform.search.trials.source import TrialSource
from speaker_platform.search.workers.messages import Progress
from speaker_platform.spaces.library import load_space

RATES = "training: {epochs: 10, learning_rate: {log_uniform: [1e-4, 1e-1]}}\n"
GRID = "search: {sampler: grid}\nmodel: {width: {choice: [8, 16, 24, 32]}}"
TWO_STAGES = RATES + "search: {stages: [{name: first, share: 0.25}, {name: second, share: 0.75}]}"


class Lanes:
    """As much of a WorkerPool as the scheduler uses."""

    def __init__(self, slots):
        self.slots, self.busy, self.were_cut, self.suspects = slots, [], [], set()

    def describe(self):
        return "the test's lanes"

    def tend(self, demand):
        self.demand = demand

    def free_worker(self):
        return SimpleNamespace(address="here") if len(self.busy) < self.slots else None

    def place(self, worker, number):
        self.busy.append(number)
        return SimpleNamespace(worker=worker, number=number)

    def cut(self, placement):
        self.were_cut.append(placement.number)

    def release(self, placement, is_wanted=True):
        self.busy.remove(placement.number)

    def is_culprit(self, placement, loss, epochs):
        self.release(placement)
        was_suspect = placement.number in self.suspects
        self.suspects.add(placement.number)
        return was_suspect


class Search:
    def __init__(self, folder, text, *, trials=math.inf, seconds=math.inf, slots=1):
        self.now, self.lanes = 0.0, Lanes(slots)
        settings = SearchSettings(
            corpus={}, space_name="s", space_text=text, tasks=["age"], objectives=["age_mae"], seed=0, model_name="m"
        )
        created = events.Created(name="s", id="0", settings=settings, versions={})
        with Journal.open(SearchFolder(folder), created, None) as journal:
            self.trials = journal.record.trials
        fits = SimpleNamespace(journal=journal, pool=self.lanes, require=lambda *_: None, is_subset=lambda _: False)
        fits.folds = SimpleNamespace(can_cross_validate=False)
        source = TrialSource(load_space("s", text), fits, TrialBudget(trials, lambda: seconds, lambda: self.now))
        self.scheduler = Scheduler(self.lanes, source, lambda fit: fit.trial, lambda: self.now)

    def at(self, now):
        self.now = now
        self.scheduler.tend()
        return self

    def start(self):
        self.scheduler.tend()
        return self.scheduler.start_next()

    def report(self, running, epochs=1, error=0.5, **end):
        curve = [{"age_mae": error}] * epochs
        return self.scheduler.report(running, Progress(first=running.epochs, curve=curve, **end))

    def complete(self, running):
        self.report(running, 10, end="complete", stored_bytes=1)

    def run(self, seconds_each=0):
        while running := self.start():
            self.now += seconds_each
            self.complete(running)
        assert self.scheduler.is_done
        return [trial.start.stage for trial in self.trials.values()]


@pytest.mark.parametrize("budget", [{"trials": 8}, {"seconds": 80}])
def test_stages_get_their_shares_of_trials_or_of_time(tmp_path, budget):
    assert Search(tmp_path, TWO_STAGES, **budget).run(seconds_each=10) == ["first"] * 2 + ["second"] * 6


def test_a_stage_waits_for_the_last_trial_of_the_one_before(tmp_path):
    search = Search(tmp_path, TWO_STAGES, trials=8, slots=4)
    first, second = search.start(), search.start()
    search.complete(first)
    assert search.start() is None
    search.complete(second)
    assert search.trials[search.start().fit.trial].start.stage == "second"


def test_time_stops_the_only_trial_once_it_has_a_result_and_not_before(tmp_path):
    search = Search(tmp_path, RATES, seconds=10, slots=2).at(50)
    only = search.start()
    assert search.start() is None and search.at(60).lanes.were_cut == []
    search.report(only)
    assert search.at(61).at(62).lanes.were_cut == [0]
    search.report(only, 0, end="cut", stored_bytes=1)
    assert (search.trials[0].state, search.trials[0].end.reason) == ("pruned", OUT_OF_TIME)
    assert search.scheduler.is_done


def test_with_a_result_in_hand_time_stops_a_trial_that_has_none(tmp_path):
    search = Search(tmp_path, RATES, seconds=10)
    search.complete(search.start())
    search.start()
    assert search.at(10).lanes.were_cut == []
    assert search.at(10.1).lanes.were_cut == [1]


def test_a_grid_point_gets_an_equal_part_of_the_time_that_is_left(tmp_path):
    search = Search(tmp_path, GRID, seconds=100)
    quick = search.start()
    search.at(10).complete(quick)
    search.report(search.start())
    assert search.at(39.9).lanes.were_cut == []
    assert search.at(40.1).lanes.were_cut == [1]


def test_a_trailing_trial_is_pruned_and_its_late_news_is_ignored(tmp_path):
    search = Search(tmp_path, RATES)
    for _ in range(2):
        search.complete(search.start())
    trailing = search.start()
    assert not search.report(trailing, 5, error=0.9)
    search.complete(trailing)
    assert (search.trials[2].state, len(search.trials[2].curve), search.lanes.busy) == ("pruned", 5, [])


def test_a_lost_fit_goes_first_and_fails_only_as_the_culprit(tmp_path):
    search = Search(tmp_path, RATES, trials=2)
    search.report(search.start(), end="lost", reason="it hung")
    again = search.start()
    assert (again.fit.trial, search.trials[0].state) == (0, "running")
    search.report(again, 0, end="lost", reason="it hung")
    assert (search.trials[0].state, search.trials[0].end.reason) == ("failed", "twice, it hung")
    assert search.start().fit.trial == 1


def test_a_new_run_finishes_interrupted_trials_even_with_no_budget_left(tmp_path):
    earlier = Search(tmp_path, RATES, trials=2, slots=2)
    earlier.start()
    earlier.complete(earlier.start())
    later = Search(tmp_path, RATES, trials=2)
    later.run()
    assert [trial.state for trial in later.trials.values()] == ["complete"] * 2


def test_a_storage_fault_ends_the_search_and_leaves_the_trial_to_be_resumed(tmp_path):
    search = Search(tmp_path, RATES)
    with pytest.raises(PlatformError, match="No space left"):
        search.report(search.start(), end="fatal", reason="No space left on device")
    assert search.trials[0].state == "running"


def test_an_endless_budget_is_given_up_when_every_trial_fails(tmp_path):
    search = Search(tmp_path, RATES)
    with pytest.raises(Unresumable, match="12 x Diverged"):
        for _ in range(12):
            search.report(search.start(), 0, end="failed", reason="Diverged")
