"""Runs batches over the cluster with Ray Data: CPU tasks decode, and one actor for each GPU runs the encoders."""

import logging
import os
import signal
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import ray.data

from speaker_platform.autoscaling import MachineWait
from speaker_platform.errors import PlatformError
from speaker_platform.gpus import own_gpu_verdict
from speaker_platform.preparation.batches import Batch, Done
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.ray_data import as_row, cpu_tasks, dataset_of, item_of, without_renting_machines
from speaker_trainers.errors import first_line
from speaker_trainers.features.pretrained import WeightsUnavailable
from speaker_trainers.parts import UserPartError

Row = dict[str, Any]
# One is encoded while the next arrives.
_PARCELS_PER_GPU = 2


@dataclass(frozen=True)
class _Stopped:
    """An error, passed on as a result, because Ray Data would bury its message in a traceback."""

    reason: str

    @classmethod
    def by(cls, error: Exception) -> "_Stopped":
        if isinstance(error, PlatformError | OSError | WeightsUnavailable | UserPartError):
            return cls(str(error))
        logging.exception("Preparation failed")
        return cls(f"{type(error).__name__}: {first_line(error)}")


def _prepare(row: Row, files: HeadFiles) -> Row:
    try:
        files.use_user_files()
        return as_row(item_of(row).run(files))
    except Exception as error:
        return as_row(_Stopped.by(error))


def _decode(row: Row, files: HeadFiles) -> Iterator[Row]:
    try:
        files.use_user_files()
        yield from map(as_row, item_of(row).decode(files))
    except Exception as error:
        yield as_row(_Stopped.by(error))


class _Encode:
    """An actor, because it ends with the work and so leaves its GPU's memory to training."""

    def __init__(self) -> None:
        self._device = own_gpu_verdict().device

    def __call__(self, row: Row, files: HeadFiles) -> Row:
        if isinstance(parcel := item_of(row), _Stopped):
            return row
        try:
            files.use_user_files()
            return as_row(parcel.encode(files, self._device))
        except Exception as error:
            return as_row(_Stopped.by(error))


def run_batches(
    batches: Sequence[Batch], files: HeadFiles, *, cpus: int | None, gpus: int, wait: MachineWait
) -> Generator[Done, None, None]:
    """Yields each piece of the work as it is done."""
    work, tasks = dataset_of(batches), cpu_tasks(cpus)
    if gpus:
        # Actors that wait for a GPU are what makes an autoscaling cluster start one.
        actors = ray.data.ActorPoolStrategy(
            size=min(gpus, len(batches)), max_tasks_in_flight_per_actor=_PARCELS_PER_GPU
        )
        parcels = work.flat_map(_decode, fn_args=[files], compute=tasks, num_cpus=1)
        results = parcels.map(_Encode, fn_args=[files], compute=actors, num_cpus=0, num_gpus=1)
    else:
        results = work.map(_prepare, fn_args=[files], compute=tasks)
    try:
        with without_renting_machines(), closing(_while_machines_can_come(results, wait)) as arriving:
            for result in arriving:
                if isinstance(result, _Stopped):
                    raise PlatformError(f"preparation stopped: {result.reason}")
                yield result
    except ray.exceptions.RayError as error:
        raise PlatformError(f"preparation stopped, because a worker was lost: {first_line(error)}") from error


def _while_machines_can_come(results: ray.data.Dataset, wait: MachineWait) -> Generator[Any, None, None]:
    """Ray Data would wait for ever for a machine that cannot start. Like Ctrl-C, a thread then interrupts it."""
    # Held while the caller has a result, so that only one thread at a time says anything.
    callers_turn = threading.Lock()
    ended = threading.Event()
    hopeless: list[PlatformError] = []

    def watch() -> None:
        while not ended.wait(1):
            with callers_turn:
                try:
                    if not ended.is_set():
                        wait.waiting()
                except PlatformError as error:
                    hopeless.append(error)
                    os.kill(os.getpid(), signal.SIGINT)
                    return

    # A command started in the background ignores this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    try:
        for block in results.iter_batches(batch_size=None, prefetch_batches=0):
            with callers_turn:
                wait.satisfied()
                yield from (item_of({"item": item}) for item in block["item"])
    except (KeyboardInterrupt, SystemExit):
        if hopeless:
            raise hopeless[0] from None
        raise
    finally:
        with callers_turn:
            ended.set()
