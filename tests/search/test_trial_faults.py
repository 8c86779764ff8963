"""One worker meets every fault in turn."""

import psutil
import pytest

from commands import SMALL_DEMO, Platform
from search.faults import assert_nothing_lost_or_repeated, device_worker

# The first trial must still be training when Tune's actor has started and reports it, which takes seconds.
SPACE = """
search: {sampler: grid, trial_seed: 7, finalists: 0}
features: {mel_bins: 32, mfcc_count: 20}
length: {seconds: 1}
model: {backbone: cnn, layers: 2, width: 32}
training: {epochs: 1200}
one_of:
  killed: {}
  hangs: {training: {epochs: 3000}}
  diverges: {training: {learning_rate: 1e30, epochs: 5, precision: float32}}
  too_large: {length: {seconds: 120, mask_padding: false}, model: {width: 4096}, training: {batch_size: 128}}
  undisturbed: {}
"""
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not psutil.LINUX, reason="limits a running process's memory")]


def reached(number, epochs):
    return lambda record: number in record.trials and len(record.trials[number].curve) >= epochs


@pytest.fixture(scope="module")
def battered(tmp_path_factory):
    platform = Platform(tmp_path_factory.mktemp("battered"), PLATFORM_HANG_SECONDS="8", PLATFORM_CHECKPOINT_SECONDS="0")
    platform.write("space.yaml", SPACE)
    driver = platform.start("search", *SMALL_DEMO, "--space", "space.yaml", "--cpus", 1, "--gpus", 0, "--name", "s")
    folder = platform.search_folder("s")

    platform.wait_for(driver, "s", reached(0, 2))
    (first := device_worker(driver)).kill()

    # Further than the retry can get before it is suspended in its turn.
    platform.wait_for(driver, "s", reached(1, 300))
    (second := device_worker(driver, other_than=first)).suspend()
    # The checkpoint is damaged too, so the retry starts over and hangs before it gets any further.
    folder.fit(1).checkpoint.write_bytes(b"damaged")
    platform.wait_for(driver, "s", lambda record: folder.fit(1).checkpoint.stat().st_size > 100)
    (third := device_worker(driver, other_than=second)).suspend()

    platform.wait_for(driver, "s", lambda record: record.trials[1].end)
    last = device_worker(driver, other_than=third)
    last.rlimit(psutil.RLIMIT_DATA, (3 << 30, 3 << 30))
    platform.finish(driver)
    platform.trials = {trial.branches[0]: trial for trial in platform.record("s").trials.values()}
    return platform


def test_trial_of_a_killed_worker_goes_on_and_repeats_the_undisturbed_losses(battered):
    assert any("trial 0 goes on" in note for note in battered.record("s").notes)
    assert battered.trials["killed"].state == battered.trials["undisturbed"].state == "complete"
    assert battered.trials["killed"].curve == battered.trials["undisturbed"].curve


@pytest.mark.parametrize(("branch", "reason"), [("hangs", "hung"), ("diverges", "Diverged"), ("too_large", "memory")])
def test_broken_trial_fails_with_its_reason_in_mlflow(battered, branch, reason):
    client = battered.mlflow()
    experiment = client.get_experiment_by_name("demo").experiment_id
    (run,) = client.search_runs([experiment], f"tags.trial = '{battered.trials[branch].number}'")
    assert run.info.status == "FAILED"
    assert reason in run.data.tags["reason"]


def test_records_are_whole(battered):
    assert_nothing_lost_or_repeated(battered, "s", 5)


def test_search_whose_trials_all_fail_says_why(platform):
    platform.write("space.yaml", "training: {learning_rate: 1e30, epochs: 3}")
    failed = platform.run("search", *SMALL_DEMO, "--space", "space.yaml", "--trials", 2, "--json", status=1)
    assert "2 x Diverged" in failed.stderr
    assert failed.stdout == ""
