import ipaddress
import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from commands import SMALL_DEMO, quiet_port
from search.faults import QUICK, assert_all_processes_end, assert_nothing_lost_or_repeated, kill_driver, processes_of
from speaker_platform.tracking.server import serving
from speaker_platform.tracking.store import Store


def ended(count):
    return lambda record: sum(record.counts().values()) >= count and not record.closed


def listeners(driver):
    addresses = []
    for process in processes_of(driver):
        with suppress(psutil.Error):
            addresses += [each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    return [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses]


def test_search_survives_kills_in_every_phase_and_ctrl_c(platform):
    platform.write("quick.yaml", QUICK)
    command = ["search", "demo", "--space", "quick.yaml", "--trials", 14, "--name", "tough"]

    driver = platform.start(*command)
    platform.wait_for(driver, "tough", lambda record: record.activity.startswith("Preparing clips"))
    kill_driver(driver)
    assert platform.json("status", "tough")["state"] == "interrupted"
    shards = {path: path.stat().st_mtime_ns for path in platform.home.cache.glob("v1/mel-*/*.index")}

    driver = platform.start(*command)
    platform.wait_for(driver, "tough", ended(3))
    # Or it could end the trials that the next run is to be interrupted in, while its sockets are listed.
    driver.send_signal(signal.SIGSTOP)
    addresses = listeners(driver)
    kill_driver(driver)
    assert addresses and all(address.is_loopback for address in addresses)
    assert shards and shards == {path: path.stat().st_mtime_ns for path in shards}
    assert not any("Decoded 600" in note for note in platform.record("tough").notes)

    driver = platform.start(*command)
    platform.wait_for(driver, "tough", ended(7))
    os.killpg(driver.pid, signal.SIGINT)
    assert "To resume: platform search demo --space quick.yaml" in platform.finish(driver, 130).stderr
    assert_all_processes_end(driver)
    assert platform.sql("select count(*) from runs where status = 'RUNNING'") == [(0,)]
    assert not any("Decoded" in note for note in platform.record("tough").notes)

    driver = platform.start(*command)
    platform.wait_for(driver, "tough", lambda record: record.activity == "Registering the model")
    while driver.poll() is None and platform.sql("select count(*) from model_versions") == [(0,)]:
        time.sleep(0.002)
    kill_driver(driver)

    assert platform.json(*command)["model"] == "models:/demo/1"
    assert_nothing_lost_or_repeated(platform, "tough", 14)


def test_running_search_refuses_its_twin_and_can_be_followed_stopped_and_extended(platform):
    platform.write("quick.yaml", QUICK)
    command = ["search", *SMALL_DEMO, "--space", "quick.yaml", "--name", "long"]
    driver = platform.start(*command)
    platform.wait_for(driver, "long", lambda record: record.opened)
    follower = platform.start("status", "long")
    assert "already running" in platform.run(*command, status=1).stderr
    platform.wait_for(driver, "long", ended(2))

    assert "To resume" in platform.run("stop", "long").stdout
    assert "at most 20 minutes" in platform.finish(driver, 130).stderr
    assert "The search was stopped" in platform.finish(follower).stdout

    # The best trial's weights are damaged meanwhile, and so are trained again.
    best = platform.record("long").contenders()[0].number
    (weights := platform.search_folder("long").fit(best).weights).write_bytes(weights.read_bytes()[:-9])
    total = len(platform.record("long").trials) + 2
    result = platform.json("search", "demo", "--name", "long", "--trials", total)
    assert sum(result["trials"].values()) == total
    assert_nothing_lost_or_repeated(platform, "long", total)


@pytest.mark.slow
def test_search_goes_on_while_the_mlflow_server_is_down(platform):
    platform.write("quick.yaml", QUICK)
    platform.home.root.mkdir()
    with serving(Store(platform.home), port := quiet_port()) as server:
        platform.environment["MLFLOW_TRACKING_URI"] = server.address
        driver = platform.start("search", *SMALL_DEMO, "--space", "quick.yaml", "--trials", 20, "--name", "offline")
        while platform.sql("select count(*) from runs") == [(0,)]:
            assert driver.poll() is None, driver.communicate()
            time.sleep(0.1)
    down = time.monotonic()
    platform.wait_for(driver, "offline", lambda record: record.tests)
    assert platform.sql("select count(*) from runs")[0][0] < 21
    time.sleep(max(0, down + float(os.environ.get("OUTAGE_SECONDS", 0)) - time.monotonic()))
    with serving(Store(platform.home), port):
        assert "models:/demo@champion" in platform.finish(driver).stdout
    assert_nothing_lost_or_repeated(platform, "offline", 20)


@pytest.mark.slow
def test_full_disk_is_a_clear_stop_that_resumes(platform):
    platform.home.root.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "none", platform.home.root], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        platform.write("quick.yaml", QUICK)
        command = ["search", *SMALL_DEMO, "--space", "quick.yaml", "--trials", 16, "--name", "tight"]
        driver = platform.start(*command)
        platform.wait_for(driver, "tight", ended(2))
        with suppress(OSError), (filler := platform.home.root / "filler").open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        message = platform.finish(driver, 1).stderr
        assert "No space left on device" in message
        assert "--name tight" in message
        filler.unlink()
        assert platform.json(*command)["trials"]["failed"] == 0
        assert_nothing_lost_or_repeated(platform, "tight", 16)
    finally:
        subprocess.run(["umount", "--lazy", platform.home.root], check=True)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_twenty_kills_at_random_moments_lose_nothing(platform):
    platform.write("quick.yaml", QUICK + "search: {finalists: 3}")
    command = ["search", "demo", "--space", "quick.yaml", "--name", "battered", "--trials"]
    journal, moments, total, phases = platform.search_folder("battered").journal, random.Random(0), 10, []

    def events():
        lines = journal.read_bytes().splitlines() if journal.exists() else []
        return sum(b'"event":"epochs"' not in line for line in lines)

    # Counted in events rather than seconds, so that short phases are hit too, on a slow machine as on a fast one.
    while len(phases) < 20:
        target, driver = events() + moments.randint(1, 22), platform.start(*command, total)
        while driver.poll() is None and events() < target:
            time.sleep(0.005)
        time.sleep(moments.uniform(0, 0.1))
        if driver.poll() is None:
            kill_driver(driver)
            phases.append(platform.record("battered").activity)
        else:
            platform.finish(driver)
            total += 8
    assert platform.json(*command, total)["trials"]["failed"] == 0
    assert_nothing_lost_or_repeated(platform, "battered", total)
    print(f"{total} trials. Killed while:", *phases, sep="\n  ")
