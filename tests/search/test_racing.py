"""How a search divides its time and when it stops, with the real Optuna study and a made-up clock."""

import math
from collections import Counter

import numpy as np
import pytest

from speaker_platform.record import events
from speaker_platform.record.settings import SearchSettings
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.selection.blending import MOST_MEMBERS, HeldOut
from speaker_platform.search.trials.racing import RaceClock, why_to_stop
from speaker_platform.search.trials.stage import StageRun
from speaker_platform.spaces.library import load_space
from speaker_trainers.tasks.objective import Objective
from speaker_trainers.tasks.targets import Target

SPACE = """
training: {epochs: 1, learning_rate: {log_uniform: [1e-5, 1]}}
one_of:
  head: {length: {crop: right}, training: {components: 8}}
  cnn: {model: {backbone: cnn}}
"""
SECONDS = {"head": 1.0, "cnn": 12.0}
# The validation speakers are easier than the rest by this much, for every trial.
EASIER = 0.1


class Race:
    """One lane, on which each trial takes its branch's seconds. `error` is over all speakers."""

    def __init__(self, error, space=SPACE):
        settings = SearchSettings(
            corpus={},
            space_name="s",
            space_text=space,
            tasks=["age"],
            objectives=["relative_error"],
            seed=0,
            model_name="m",
        )
        self.record = SearchRecord(events.Created(name="s", id="0", settings=settings, versions={}))
        loaded = load_space("s", space)
        self.stage = StageRun(loaded, loaded.plan.stages[0], self.record, has_folds=True)
        self.trials, self._error, self.now = self.stage.trials, error, 0.0

    def run(self, seconds):
        while self.now < seconds:
            started = self.stage.next_trial(clock=RaceClock(self.now, 0, seconds, 1), is_subset=False)
            self.record.apply(started)
            self.trials.append(trial := self.record.trials[started.number])
            error, taken = self._error(trial), SECONDS[trial.branches[0]] * trial.share
            epoch = {"relative_error": error - EASIER}
            if started.is_cross_validated:
                epoch["cross_validated_relative_error"] = error
            self.record.apply(events.Epochs(number=trial.number, first=0, curve=[epoch]))
            self.record.apply(events.TrialEnded(number=trial.number, state="complete", weights_bytes=1, seconds=taken))
            self.stage.study.tell(trial)
            self.now += taken
        return self

    def share_of(self, branch):
        return sum(trial.end.seconds for trial in self.trials if trial.branches == [branch]) / self.now


def cnn_behind_by(gap):
    return lambda trial: (
        0.5 + gap * (trial.branches == ["cnn"]) + abs(math.log10(trial.config.training.learning_rate) + 2.5) / 500
    )


@pytest.mark.parametrize(("gap", "least", "most"), [(0.2, 0.02, 0.08), (0.01, 0.12, 0.3), (-0.05, 0.55, 0.7)])
def test_a_costly_branch_gets_time_by_how_close_it_is_on_the_same_speakers(gap, least, most):
    race = Race(cnn_behind_by(gap)).run(200)
    assert least < race.share_of("cnn") < most
    assert race.record.contenders()[0].branches == ["cnn" if gap < 0 else "head"]
    assert all(trial.start.is_cross_validated == (trial.branches == ["head"]) for trial in race.trials)


def test_a_short_search_does_not_begin_a_costly_trial():
    assert Race(cnn_behind_by(0.2)).run(30).share_of("cnn") == 0


def test_a_space_can_ask_for_equal_shares():
    race = Race(cnn_behind_by(0.2), f"search: {{shares: equal}}{SPACE}").run(100)
    assert race.share_of("cnn") == pytest.approx(0.5, abs=0.06) and all(trial.share == 1 for trial in race.trials)


def test_costly_trials_start_on_a_share_and_the_best_earn_the_rest():
    first, *later = (each for each in Race(cnn_behind_by(-0.05)).run(200).trials if each.branches == ["cnn"])
    on_share, promoted = ([each for each in later if (each.share < 1) == is_part] for is_part in (True, False))
    assert first.share == 1 and not any(trial.start.is_full_fidelity for trial in on_share)
    assert 0.25 < len(promoted) / len(on_share) < 0.7
    for trial in promoted:
        before = sorted((each for each in on_share if each.number < trial.number), key=lambda each: each.cost)
        assert trial.start.is_full_fidelity
        assert trial.start.config in [each.start.config for each in before[: len(before) // 3]]


def test_a_search_stops_once_its_later_half_has_found_nothing_but_not_while_it_improves():
    flat = Race(cnn_behind_by(0.2)).run(100).trials
    assert "unlikely to help" in why_to_stop(flat) and not why_to_stop(flat[:30])
    assert not why_to_stop(Race(lambda trial: 0.9 - trial.number / 500 + (trial.branches == ["cnn"])).run(100).trials)


def held_out_of(outputs, truth):
    targets = dict.fromkeys(truth, Target(mean=0, lowest=-9, highest=9))
    rows = np.arange(len(next(iter(truth.values()))))
    return HeldOut(rows, dict(enumerate(outputs)), truth, targets, rows)


def test_an_ensemble_of_many_lucky_candidates_holds_up_on_new_speakers():
    """Every candidate is as good as any other, so on new speakers more of them are better, and the best is not."""
    random = np.random.default_rng(0)
    errors = random.normal(size=(200, 2, 40, 1))
    held_out = held_out_of([{"age": each[0]} for each in errors], {"age": np.zeros(40)})
    shares, (single,) = held_out.best_ensemble(), held_out.best_single(Objective())
    on_new = np.abs(sum(errors[number, 1] * share["age"] for number, share in shares.items())).mean()
    assert 6 <= len(shares) <= MOST_MEMBERS and sum(share["age"] for share in shares.values()) == pytest.approx(1)
    assert on_new < 0.6 * np.abs(errors[single, 1]).mean()


def test_no_task_takes_all_the_room():
    random = np.random.default_rng(0)
    noises = [{"age": 1, "height": 9}] * 6 + [{"age": 9, "height": 1}] * 6
    outputs = [{task: random.normal(0, size, (200, 1)) for task, size in each.items()} for each in noises]
    held_out = held_out_of(outputs, dict.fromkeys(["age", "height"], np.zeros(200)))
    shares = held_out.best_ensemble(lambda members: len(members) <= 4)
    assert Counter((number < 6, *share) for number, share in shares.items()) == {(True, "age"): 2, (False, "height"): 2}


def test_a_trial_that_starts_from_a_heads_weights_trains_on_all_inputs():
    stages = "search: {stages: [{name: first}, {name: second, start_from: [{stage: first, weights: true}]}]}"
    race = Race(cnn_behind_by(0.2), stages + SPACE).run(3)
    space = load_space("s", stages + SPACE)
    child = StageRun(space, space.plan.stages[1], race.record, has_folds=True).next_trial(clock=None, is_subset=False)
    assert race.record.trials[child.inherits].start.is_cross_validated
    assert not child.is_cross_validated and not child.config["training"]["components"]


def test_easy_validation_speakers_do_not_put_a_worse_trial_on_the_front():
    race = Race(cnn_behind_by(0.05)).run(100)
    assert min(race.trials, key=lambda trial: trial.cost).branches == ["cnn"]
    assert {trial.branches[0] for trial in race.record.pareto_front()} == {"head"}
