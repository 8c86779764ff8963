"""Breaking a running search, and checking that nothing was lost."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

# Trials of a few tenths of a second.
QUICK = """
features: {mel_bins: 32, mfcc_count: 20}
length: {seconds: 1}
model: {backbone: cnn, layers: 1, width: 16}
training: {epochs: 30, learning_rate: {log_uniform: [1e-4, 1e-1]}}
"""


def processes_of(driver):
    """Every live process that the command started, orphans included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == driver.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def assert_all_processes_end(driver):
    for _ in range(200):
        if not (alive := processes_of(driver)):
            break
        time.sleep(0.1)
    assert [process.cmdline() for process in alive] == []


def device_worker(driver, *, other_than=None):
    while True:
        assert driver.poll() is None, driver.communicate()
        for process in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process != other_than and "".join(process.cmdline()).startswith("ray::DeviceWorker"):
                    return process
        time.sleep(0.05)


def kill_driver(driver):
    driver.send_signal(signal.SIGKILL)
    driver.wait()


def assert_nothing_lost_or_repeated(platform, name, trials):
    events = [json.loads(line) for line in platform.search_folder(name).journal.read_text().splitlines()]
    for kind in ("trial_started", "trial_ended"):
        assert sorted(event["number"] for event in events if event["event"] == kind) == list(range(trials))
    record, client = platform.record(name), platform.mlflow()
    experiment = client.get_experiment_by_name(record.settings.model_name).experiment_id
    runs = client.search_runs([experiment], f"tags.search = '{name}'")
    assert Counter(run.data.tags.get("trial") for run in runs) == Counter([None, *map(str, range(trials))])
    assert "RUNNING" not in {run.info.status for run in runs}
    for run in (run for run in runs if "trial" in run.data.tags):
        trial = record.trials[int(run.data.tags["trial"])]
        assert run.data.tags["state"] == trial.state
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "train_loss")]
        assert len(steps) == len(set(steps)) >= len(trial.curve)
    assert len(client.search_model_versions(f"tags.search = '{name}'")) == len(record.models)
    assert len(record.tests) == sum(model.role == "winner" for model in record.models.values())
