"""Searches that only the clock ends. The journal's own clock is the evidence, so a slow machine changes no verdict."""

import pytest

from commands import SMALL_DEMO
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.record.settings import Budget
from speaker_platform.record.state import OUT_OF_TIME
from speaker_platform.search.planning import plan_search
from speaker_platform.search.request import SearchRequest

SPACE = """
features: {mel_bins: 32, mfcc_count: 20}
length: {crop: right}
model: {width: 32}
training: {LENGTH, schedule: constant, learning_rate: {log_uniform: [1e-3, 1e-2]}}
"""


def test_a_search_has_up_to_twenty_minutes_unless_told_otherwise(platform):
    request = SearchRequest(CorpusRequest(name="demo", demo_speakers=20, demo_clips=1), space="default")
    assert plan_search(request, platform.home).budget == Budget(seconds=20 * 60, stops_early=True)


def test_the_limit_cuts_an_endless_trial_whose_best_epoch_becomes_the_model(platform):
    platform.write("space.yaml", "search: {finalists: 0}" + SPACE.replace("LENGTH", "epochs: 10000, batch_size: 2"))
    command = ["search", *SMALL_DEMO, "--space", "space.yaml", "--time", "18s", "--cpus", 1, "--gpus", 0, "--name", "s"]
    result = platform.json(*command)
    (trial,) = platform.record("s").trials.values()
    assert (trial.state, trial.end.reason) == ("pruned", OUT_OF_TIME)
    # Eight seconds and a little are kept for scoring and registering.
    assert trial.end.elapsed > 9.5
    assert (result["members"], result["model"]) == ([0], "models:/demo/1")
    best = min(epoch["relative_error"] for epoch in trial.curve)
    assert result["held_out"]["relative_error"] == pytest.approx(best, abs=0.01)


@pytest.mark.slow
def test_trials_stop_in_time_for_the_finalists_and_more_time_buys_more(platform):
    platform.write("space.yaml", SPACE.replace("LENGTH", "epochs: 20"))
    ended = 0
    for seconds in (70, 120):
        platform.run("search", *SMALL_DEMO, "--space", "space.yaml", "--time", f"{seconds}s", "--name", "s")
        record = platform.record("s")
        trials = list(record.trials.values())[ended:]
        assert len(trials) > 10 and all(trial.end for trial in trials)
        assert max(trial.start.elapsed for trial in trials) < seconds - 8
        assert max(trial.end.elapsed for trial in trials) > 0.65 * seconds - 10
        assert (record.winner().protocol, record.winner().trials_ended) == (
            "5-fold cross-validation",
            len(record.trials),
        )
        ended = len(record.trials)
    # The budget is a total, so resuming with it has nothing left to do.
    again = platform.json("search", "demo", "--name", "s")
    assert (sum(again["trials"].values()), again["test_uses"]) == (ended, record.test_uses)
