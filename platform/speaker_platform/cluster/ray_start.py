"""`ray start` as every machine of a cluster should run it: `python -m speaker_platform.cluster.ray_start OPTIONS`.

It takes Ray's own options. It offers only the cores and the memory that this process may use, leaves the workers the
user's priority, and calls no host outside the cluster.
"""

import os
import shutil
import sys
from pathlib import Path

from speaker_platform.environment import NODE_VARIABLES, number_gpus_as_ray_does
from speaker_platform.machine import usable_cores, usable_memory
from speaker_platform.search.workers.ray_internals import run_ray_command, without_usage_reports
from speaker_platform.search.workers.runtime import OBJECT_STORE_SHARE

_SHARED_MEMORY = Path("/dev/shm")
# Only batches in flight pass through the store.
_MOST_OBJECT_STORE_BYTES = 10**10
_LEAST_OBJECT_STORE_BYTES = 10**8


def main(options: list[str]) -> None:
    os.environ.update(NODE_VARIABLES)
    number_gpus_as_ray_does()
    # The first of two equal options loses, so the user's options override these.
    defaults = ["--disable-usage-stats", f"--num-cpus={usable_cores()}", f"--object-store-memory={_object_store()}"]
    with without_usage_reports():
        run_ray_command(["start", *defaults, *options])


def _object_store() -> int:
    limits = [int(usable_memory() * OBJECT_STORE_SHARE), _MOST_OBJECT_STORE_BYTES]
    if _SHARED_MEMORY.is_dir():
        # A store that does not fit there is put on the disk.
        limits.append(int(shutil.disk_usage(_SHARED_MEMORY).free * 0.9))
    return max(min(limits), _LEAST_OBJECT_STORE_BYTES)


if __name__ == "__main__":
    main(sys.argv[1:])
