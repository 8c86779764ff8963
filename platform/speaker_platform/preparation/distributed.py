"""Runs batches over the cluster with Ray Data."""

import pickle
import sys
from collections.abc import Generator, Sequence
from typing import Any

import ray.data

from speaker_platform.errors import PlatformError
from speaker_platform.preparation.batches import Batch
from speaker_platform.preparation.head_files import HeadFiles
from speaker_trainers.features.pretrained import WeightsUnavailable

# Decoding is still done on CPUs, so several processes share each GPU.
_ACTORS_PER_GPU = 4


def _prepare(row: dict[str, Any], files: HeadFiles) -> dict[str, Any]:
    batch = pickle.loads(row["batch"])
    try:
        return {"clips": batch.size, "bytes": batch.run(files), "error": ""}
    except (PlatformError, OSError, WeightsUnavailable) as error:
        return {"clips": 0, "bytes": 0, "error": str(error)}


class _Preparer:
    def __call__(self, row: dict[str, Any], files: HeadFiles) -> dict[str, Any]:
        return _prepare(row, files)


def run_batches(
    batches: Sequence[Batch], files: HeadFiles, *, cpus: int | None, gpus: int | None
) -> Generator[tuple[int, int], None, None]:
    """Yields the clips and the bytes of each batch as it is done. Encoders run on the GPUs that are free."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    work = ray.data.from_items([{"batch": pickle.dumps(batch)} for batch in batches], override_num_blocks=len(batches))
    devices = int(ray.available_resources().get("GPU", 0)) if any(batch.uses_encoder for batch in batches) else 0
    if devices := min(devices, devices if gpus is None else gpus):
        # Actors, because they end with the work and so leave the GPU's memory to training.
        actors = ray.data.ActorPoolStrategy(min_size=1, max_size=min(devices * _ACTORS_PER_GPU, cpus or sys.maxsize))
        done = work.map(_Preparer, fn_args=[files], compute=actors, num_cpus=1, num_gpus=1 / _ACTORS_PER_GPU)
    else:
        done = work.map(_prepare, fn_args=[files], compute=ray.data.TaskPoolStrategy(size=cpus))
    for block in done.iter_batches(batch_size=None, prefetch_batches=0):
        for error in filter(None, block["error"]):
            raise PlatformError(f"preparation stopped: {error}")
        yield int(block["clips"].sum()), int(block["bytes"].sum())
