"""Runs batches over the cluster with Ray Data."""

import pickle
from collections.abc import Generator, Sequence
from typing import Any

import ray.data

from speaker_platform.errors import PlatformError
from speaker_platform.preparation.batches import Batch
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.features.pretrained import WeightsUnavailable

_TASKS_PER_GPU = 4


def run_batches(
    batches: Sequence[Batch], files: HeadFiles, *, cpus: int | None, gpus: int | None
) -> Generator[tuple[int, int], None, None]:
    """Yields the clips and the bytes of each batch as it is done."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False

    def run(row: dict[str, Any]) -> dict[str, Any]:
        batch = pickle.loads(row["batch"])
        try:
            return {"clips": batch.size, "bytes": batch.run(files), "error": ""}
        except (PlatformError, OSError, WeightsUnavailable) as error:
            return {"clips": 0, "bytes": 0, "error": str(error)}

    work = ray.data.from_items([{"batch": pickle.dumps(batch)} for batch in batches], override_num_blocks=len(batches))
    devices = int(ray.cluster_resources().get("GPU", 0)) if any(batch.uses_encoder for batch in batches) else 0
    if devices := min(devices, devices if gpus is None else gpus):
        # Decoding is still done on CPUs, so several tasks share each GPU. Reusing them keeps the encoder loaded.
        tasks = min(devices * _TASKS_PER_GPU, cpus or devices * _TASKS_PER_GPU)
        done = work.map(
            run, compute=ray.data.TaskPoolStrategy(size=tasks), num_cpus=1, num_gpus=1 / _TASKS_PER_GPU, max_calls=0
        )
    else:
        done = work.map(run, compute=ray.data.TaskPoolStrategy(size=cpus))
    for block in done.iter_batches(batch_size=None, prefetch_batches=0):
        for error in filter(None, block["error"]):
            raise PlatformError(f"preparation stopped: {error}")
        yield int(block["clips"].sum()), int(block["bytes"].sum())
