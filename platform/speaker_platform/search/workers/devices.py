"""One command's use of Ray, and which of its devices it gets. A GPU must pass the self-check first."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from speaker_platform.autoscaling import MachineWait, most_gpus
from speaker_platform.environment import Environment
from speaker_platform.errors import PlatformError
from speaker_platform.gpus import own_gpu_verdict
from speaker_platform.preparation.batches import Batch
from speaker_platform.preparation.filling import Resources
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.search.workers.runtime import Capacity, Hardware, capacity, ray_session
from speaker_trainers.devices.verdict import LANES_PER_GPU, Level, Precision, Verdict, cpu_precision, why_graphs_are_off
from speaker_trainers.errors import last_line

# Longer than a worker takes to start: beyond it, the search is waiting for machines, and its clock stands still.
_START_SECONDS = 45.0
_LONGEST_TICK_SECONDS = 2.0
_MOST_LOST_CHECKS = 4


class GpuChecker:
    """The actor that checks a GPU, and then holds it if it is bad, so that Ray gives it to nobody else."""

    def verdict(self) -> Verdict:
        return own_gpu_verdict()


@dataclass(eq=False)
class _Check:
    actor: Any
    started: Any
    verdict: Any


class Devices:
    """The CPUs or checked GPUs that preparation and training may run on. Ray must be running.

    The first question waits until some GPU has been checked, if the cluster can have one. Asking for the GPUs is what
    starts their machines. `say` gets lines for the user, and a search's journal records the verdicts and the waiting.
    """

    def __init__(self, hardware: Hardware, say: Callable[[str], None], journal: Journal | None = None) -> None:
        self.hardware, self._say, self._journal = hardware, say, journal
        self.graphs_off_because = why_graphs_are_off()
        self._verdicts: list[Verdict] = []
        self._bad_gpu_holders: list[Any] = []
        self._uses_gpus = hardware.gpus != 0
        self._has_surveyed = False
        self._machines = {resource: MachineWait(say, resource) for resource in ("CPU", "GPU")}
        self._waiting_since: float | None = None
        self._last_tick = 0.0

    def capacity(self) -> Capacity:
        self.survey()
        return capacity(self.hardware, self._usable_gpus())

    @property
    def lanes_per_gpu(self) -> int:
        """What to expect of a GPU that has no worker yet."""
        good = [verdict for verdict in self._verdicts if verdict.level != Level.CPU]
        return good[-1].lanes if good else LANES_PER_GPU

    def precision(self) -> Precision:
        """The fastest number format that all the devices which would run encoders have."""
        if self.capacity().kind.device == "cuda":
            found = {verdict.precision for verdict in self._verdicts if verdict.level != Level.CPU}
            # Every GPU that has bfloat16 has float16 too.
            return "float16" if found == {"bfloat16", "float16"} else _common(found)
        if Environment.current().cluster_address is None:
            return cpu_precision()
        ask = ray.remote(num_cpus=0)(lambda: cpu_precision())
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        on_each = (NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes)
        return _common(set(ray.get([ask.options(scheduling_strategy=each).remote() for each in on_each])))

    def for_preparation(self, batches: Sequence[Batch]) -> Resources:
        gpus = 0
        if any(batch.uses_encoder for batch in batches) and (share := self.capacity()).kind.device == "cuda":
            gpus = share.workers
        cores = max(1, int(min(self.hardware.cpus or math.inf, ray.cluster_resources().get("CPU", 0))))
        return Resources(self.hardware.cpus, gpus, self._machines["GPU" if gpus else "CPU"], cores)

    def accept(self, verdict: Verdict, holder: Any) -> bool:
        """Records a GPU's verdict, and returns whether to use it. If not, takes over the actor that holds it."""
        if self.graphs_off_because:
            verdict = verdict.without_graphs(self.graphs_off_because)
        if verdict not in self._verdicts:
            self._verdicts.append(verdict)
            self._say(str(verdict))
            if self._journal:
                self._journal.append(
                    events.DeviceChecked(name=verdict.name, level=verdict.level, reason=verdict.reason)
                )
        if verdict.level != Level.CPU:
            return True
        self._bad_gpu_holders.append(holder)
        if len(self._bad_gpu_holders) >= ray.cluster_resources().get("GPU", 0):
            # The machines that could still be started are of the same kinds, and must not be rented for nothing.
            self._uses_gpus = False
            self.close()
        return False

    def waiting(self, resource: str) -> None:
        """Call often while no device is ready. Raises PlatformError once it is clear that none will come."""
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        elif now - self._waiting_since > _START_SECONDS and self._journal:
            self._journal.note("Waiting for a free device. This time does not count against the budget.")
            self._journal.exclude_from_budget(min(now - self._last_tick, _LONGEST_TICK_SECONDS))
        self._last_tick = now
        self._machines[resource].waiting()

    def satisfied(self) -> None:
        """Ends a wait."""
        if self._waiting_since is not None:
            self._waiting_since = None
            for wait in self._machines.values():
                wait.satisfied()

    def close(self) -> None:
        while self._bad_gpu_holders:
            ray.kill(self._bad_gpu_holders.pop())

    def _usable_gpus(self) -> int:
        return max(0, most_gpus() - len(self._bad_gpu_holders)) if self._uses_gpus else 0

    def survey(self, most_gpus_to_ask_for: float = math.inf) -> None:
        """Once: until a good GPU is known and no check is under way, or none is left. Workers check the later ones."""
        if self._has_surveyed:
            return
        self._has_surveyed = True
        checks: list[_Check] = []
        passed: list[_Check] = []
        lost = 0
        try:
            while gpus := self._usable_gpus():
                if passed and not any(_is_done(check.started) for check in checks):
                    break
                while len(checks) + len(passed) < min(capacity(self.hardware, gpus).workers, most_gpus_to_ask_for):
                    checks.append(self._start_check())
                ray.wait([check.verdict for check in checks], timeout=0.5)
                if not any(_is_done(check.started) for check in checks):
                    self.waiting("GPU")
                for check in [check for check in checks if _is_done(check.verdict)]:
                    checks.remove(check)
                    try:
                        if self.accept(ray.get(check.verdict), check.actor):
                            passed.append(check)
                    except ray.exceptions.RayError as error:
                        ray.kill(check.actor)
                        if (lost := lost + 1) >= _MOST_LOST_CHECKS:
                            message = f"no GPU can be checked: {last_line(error)}. To use the CPUs, pass --gpus 0"
                            raise PlatformError(message) from error
        finally:
            for check in checks + passed:
                ray.kill(check.actor)
        self.satisfied()

    def _start_check(self) -> _Check:
        if self._journal:
            self._journal.doing("Checking the GPU")
        actor = ray.remote(GpuChecker).options(num_cpus=0, num_gpus=1).remote()
        return _Check(actor, actor.__ray_ready__.remote(), actor.verdict.remote())


def _common(precisions: set[Precision]) -> Precision:
    return precisions.pop() if len(precisions) == 1 else "float32"


def _is_done(answer: Any) -> bool:
    return bool(ray.wait([answer], timeout=0)[0])


class ClusterAccess(ExitStack):
    """Starts or joins Ray only when its files or devices are first asked for.

    Leaving it shuts Ray down, after whatever else has been put on this stack since.
    """

    def __init__(self, hardware: Hardware, name: str, say: Callable[[str], None], journal: Journal | None = None):
        super().__init__()
        self._hardware, self._name, self._say, self._journal = hardware, name, say, journal

    @cached_property
    def files(self) -> HeadFiles:
        if self._journal:
            self._journal.doing("Starting Ray")
        return self.enter_context(ray_session(self._hardware, self._name))

    @cached_property
    def devices(self) -> Devices:
        assert self.files
        return Devices(self._hardware, self._say, self._journal)
