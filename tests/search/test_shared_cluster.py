"""Two searches join one Ray cluster on loopback, whose only working node is lost and replaced."""

import secrets
import socket
import subprocess
import sys

import pytest

from commands import SMALL_DEMO
from search.faults import QUICK, assert_nothing_lost_or_repeated

CLUSTER = """
import sys
from ray.cluster_utils import Cluster
from speaker_platform.search.workers.ray_internals import without_dashboard_process

small = {"object_store_memory": 200 << 20}
with without_dashboard_process():
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
node = cluster.add_node(num_cpus=2, **small)
print("address", cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(node)
    node = cluster.add_node(num_cpus=2, **small)
cluster.shutdown()
"""


@pytest.mark.slow
def test_searches_share_a_cluster_and_move_to_a_node_that_joins(platform):
    platform.environment |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    platform.write("quick.yaml", QUICK)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=platform.environment, **pipes) as cluster:
        platform.environment["RAY_ADDRESS"] = next(
            line for line in cluster.stdout if line.startswith("address")
        ).split()[1]
        command = ["search", *SMALL_DEMO, "--space", "quick.yaml", "--name"]
        # It would hold both cores for twenty minutes, so the other finishes only if it gives one up.
        long = platform.start(*command, "long")
        platform.wait_for(long, "long", lambda record: record.counts()["complete"])
        short = platform.start(*command, "short", "--trials", 12)
        platform.wait_for(short, "short", lambda record: record.counts()["complete"])
        print(file=cluster.stdin, flush=True)
        assert "on the Ray cluster at" in platform.finish(short).stderr
        platform.wait_for(long, "long", lambda record: any("worker was lost" in note for note in record.notes))
        platform.run("stop", "long")
        platform.finish(long, 130)
    assert [platform.record(name).counts()["failed"] for name in ("long", "short")] == [0, 0]
    assert_nothing_lost_or_repeated(platform, "short", 12)


def test_address_where_nothing_listens_is_a_quick_clear_error(platform):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        platform.environment["RAY_ADDRESS"] = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "cannot join the Ray cluster" in platform.run("search", *SMALL_DEMO, status=1).stderr


SLOW_TO_CLOSE = """
import os, signal, time
from speaker_platform.environment import Environment
from speaker_platform.search.workers.runtime import Hardware, ray_session

with Environment.current().applied(), ray_session(Hardware(), "id"):
    try:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
    except (SystemExit, KeyboardInterrupt):
        time.sleep(5)
        print("closed")
"""


@pytest.mark.slow
def test_after_sigterm_a_driver_may_take_its_time_to_close(platform):
    done = subprocess.run([sys.executable, "-c", SLOW_TO_CLOSE], env=platform.environment, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"closed\n")
