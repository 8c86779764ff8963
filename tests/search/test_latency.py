"""Searching under a latency budget. No test here says how long anything may take."""

import argparse
import re
from itertools import pairwise

import numpy as np
import pytest

from commands import SMALL_DEMO
from journals import Simulated
from speaker_platform.cli.values import milliseconds
from speaker_platform.record import events
from speaker_platform.search.measuring import measure_model
from speaker_platform.search.selection.blending import HeldOut
from speaker_trainers.config import TrialConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.timing import time_model
from speaker_trainers.tasks.constraints import Latency
from speaker_trainers.tasks.targets import Target
from stored.samples import unpack
from trainers.tiny_weights import published

SPACE = """
search: {finalists: 4, optional_branches: [encoder]}
length: {seconds: 1, evaluate: windows}
training: {epochs: 6, learning_rate: {log_uniform: [3e-3, 3e-2]}}
one_of:
  small: {model: {layers: 1, width: {choice: [16, 24]}}}
  slow: {model: {backbone: cnn, layers: 6, width: 1024}}
  encoder: {features: {kind: encoder, encoder: ENCODER}}
"""


def test_an_ensemble_counts_shared_features_once():
    first, second = Latency({"detector": 2, "mel": 1}, 0.5), Latency({"detector": 3, "whisper": 20}, 0.25)
    assert Latency.together([first, first, second]).total == 3 + 1 + 20 + 0.5 + 0.5 + 0.25


@pytest.mark.parametrize(("text", "count"), [("20ms", 20), (" 0.5 S", 500), ("7.5 msec", 7.5)])
def test_latencies_as_people_write_them(text, count):
    assert milliseconds(text) == count


@pytest.mark.parametrize("text", ["20", "0ms", "-1ms", "5m", "1,5s", "nanms"])
def test_an_unclear_latency_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="such as 20ms"):
        milliseconds(text)


def test_configs_share_the_parts_that_they_have_in_common_and_known_ones_are_not_timed():
    def timed(width, known, **settings):
        config = TrialConfig.model_validate({"tasks": {"age": {}}, **settings})
        return time_model(ModelDescription(config=config, targets={"age": Target()}), [width], known)

    mfcc = timed(64, {}, features={"kind": "mfcc"})
    assert len(mfcc.shared) == 2 and min(*mfcc.shared.values(), mfcc.networks) > 0
    known = dict.fromkeys(mfcc.shared, 1000.0)
    assert timed(64, known, features={"kind": "mel"}, model={"backbone": "cnn"}).shared == known
    assert len(timed(128, known, features={"kind": "mel", "mel_bins": 128}).shared.keys() - known.keys()) == 1
    assert timed(64, mfcc.parts, features={"kind": "mfcc"}, model={"dropout": 0.4}, training={"epochs": 3}) == mfcc
    assert timed(64, mfcc.parts, features={"kind": "mfcc"}, model={"width": 8}).architecture != mfcc.architecture
    assert timed(10, known, features={"kind": "embedding"}).shared == {}


def test_equal_parts_get_their_first_time_unless_that_would_cross_the_cap(platform):
    unpack(1, platform.folder)
    search = Simulated(platform, "stored", "timed", max_latency_ms=10)
    for error, features, network in [(0.5, 6, "a"), (0.4, 5, "a"), (0.3, 4, "b"), (0.6, 6, "c")]:
        latency = Latency({"mel": features}, {"a": 1, "b": 5, "c": 2}[network], network)
        search.add(events.Timed(number=search.trial("mlp", error), latency=latency))
    record = search.write()
    assert [trial.latency.total for trial in record.trials.values()] == [7, 7, 9, 8]
    assert [trial.number for trial in record.latency_front()] == [1, 2]


def test_under_a_cap_each_task_gets_a_member_before_any_gets_a_second():
    random = np.random.default_rng(0)
    truth = {task: random.normal(size=200) for task in ("first", "second")}
    noise = {n: {"first": 0.3 if n < 6 else 3, "second": 3 if n < 6 else 0.3} for n in range(12)}
    outputs = {n: {task: random.normal(truth[task], own[task])[:, None] for task in truth} for n, own in noise.items()}
    held_out = HeldOut(np.arange(200), outputs, truth, dict.fromkeys(truth, Target()), np.arange(200))
    assert len(held_out.best_ensemble()) > 4
    shares = held_out.best_ensemble(lambda members: len(members) <= 2)
    assert [(number < 6, own) for number, own in shares.items()] == [(True, {"first": 1}), (False, {"second": 1})]


def test_any_search_times_its_leaders_and_reports_their_front(finished, tmp_path):
    record, front = finished.record("first"), finished.result["latency_front"]
    assert record.timed_scores()[record.contenders()[0]] == front[-1]["relative_error"]
    for faster, better in pairwise(front):
        assert faster["latency_ms"] <= better["latency_ms"] and faster["relative_error"] >= better["relative_error"]
    members = [record.trials[member.trial] for member in record.winner().members]
    assert finished.result["latency_ms"] == measure_model(members).latency > 0

    finished.run("report", "first", "--out", tmp_path / "report.html")
    section = (tmp_path / "report.html").read_text().partition('id="latency"')[2].partition("</section>")[0]
    assert "<svg" in section
    assert re.findall(r"platform register first/(\d+)", section) == [str(each["trial"]) for each in front]


@pytest.mark.slow
def test_a_capped_search_trains_nothing_slower_and_any_point_of_its_front_can_be_registered(platform):
    """The cap is several times above the small networks' latency, and several times below the others'."""
    platform.write("speeds.yaml", SPACE.replace("ENCODER", published("facebook/wav2vec2-base-960h")))
    command = ["search", *SMALL_DEMO, "--space", "speeds.yaml", "--name", "capped", "--objective", "latency"]
    result = platform.json(*command, "--trials", 12, "--max-latency", "30ms")

    record = platform.record("capped")
    assert any("encoder branch is left out" in note and "--max-latency" in note for note in result["notes"])
    slow = [trial for trial in record.trials.values() if trial.branches == ["slow"]]
    assert {(trial.state, trial.end.reason, len(trial.curve)) for trial in slow} == {
        ("pruned", "slower than --max-latency", 0)
    }
    assert 0 < result["latency_ms"] <= 30 and record.settings.objectives == ["relative_error", "latency"]
    assert {each["trial"] for each in result["latency_front"]} == set(result["pareto_front"])
    assert "max latency ms: was 30" in platform.run(*command, "--max-latency", "1s", status=1).stderr

    fastest = result["latency_front"][0]
    assert f"{fastest['latency_ms']:.3g} ms" in platform.run("register", f"capped/{fastest['trial']}").stdout
    assert "slower than --max-latency" in platform.run("register", f"capped/{slow[0].number}", status=1).stderr
