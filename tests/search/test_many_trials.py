import time

import psutil
import pytest

from commands import SMALL_DEMO
from search.faults import assert_nothing_lost_or_repeated

TINY = """
search: {finalists: 0}
features: {mel_bins: 32, mfcc_count: 20}
length: {crop: right}
training: {epochs: 3, learning_rate: {log_uniform: [1e-4, 1e-1]}}
"""


@pytest.mark.slow
def test_trials_shorter_than_an_actors_start_reuse_actors_and_keep_few_weights(platform):
    platform.write("tiny.yaml", TINY)
    driver = platform.start("search", *SMALL_DEMO, "--space", "tiny.yaml", "--trials", 80, "--cpus", 2, "--name", "s")
    processes = set()
    while driver.poll() is None:
        processes |= set(psutil.Process(driver.pid).children(recursive=True))
        time.sleep(0.1)
    platform.finish(driver)
    assert len(processes) < 35
    assert len(list(platform.search_folder("s").path.glob("fits/*"))) == 10
    assert_nothing_lost_or_repeated(platform, "s", 80)
