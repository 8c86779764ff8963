"""The machines that a cluster can start, and waiting for them. Call these only once Ray has been started or joined."""

import math
import os
import time
from collections.abc import Callable

from speaker_platform.autoscaler_reports import AutoscalerReports, Report
from speaker_platform.errors import PlatformError

_LOOK_SECONDS = 5.0
# Several times what a cloud machine takes to boot and install.
_USUAL_WAIT_MINUTES = 20.0
# Once the autoscaler has failed, only this share of the wait is left for its further attempts.
_SHARE_AFTER_FAILURE = 0.15
# Attempts that fail for one reason may each put it a little differently.
_MOST_LINES = 3


def most_gpus() -> int:
    """The GPUs that the cluster has or can start. Asking for them is what starts them."""
    return max(int(_joined("GPU")), int(_setting("PLATFORM_CLUSTER_GPUS", 0)))


class MachineWait:
    """Ends a wait for machines that will never come, with the cause.

    Ray's autoscaler tries for ever, and a cloud bills for the head and for each attempt. `say` is given a line for the
    user whenever there is news. `resource` is what the caller has asked Ray for, "GPU" or "CPU"; by default it is the
    GPU if the cluster can have one.
    """

    def __init__(
        self, say: Callable[[str], None], resource: str | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._say, self._resource, self._clock = say, resource, clock
        self._most_seconds = 60 * _setting("PLATFORM_MACHINE_WAIT_MINUTES", _USUAL_WAIT_MINUTES)
        self.satisfied()

    def satisfied(self) -> None:
        """Call when a machine has come. The next wait starts afresh."""
        self._reports: AutoscalerReports | None = None
        self._began = self._looked = -math.inf
        self._failing_since: float | None = None
        self._said: set[str] = set()

    def waiting(self) -> None:
        """Call about once a second while machines have been asked for and none has come."""
        now = self._clock()
        if now - self._looked < _LOOK_SECONDS:
            return
        self._looked = now
        resource = self._resource or ("GPU" if most_gpus() else "CPU")
        if self._reports is None:
            self._reports, self._began = AutoscalerReports(), now
        report = self._reports.read()
        self._tell(report)
        if _joined(resource):
            # The devices exist, so others hold them, and will let them go.
            self._began, self._failing_since = now, None
            return
        if not report.failures:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = now
        if self._is_hopeless(report, now):
            raise PlatformError(_giving_up(report, resource, now - self._began))

    def _is_hopeless(self, report: Report, now: float) -> bool:
        if now - self._began >= self._most_seconds:
            return True
        if self._failing_since is None or now - self._failing_since < self._most_seconds * _SHARE_AFTER_FAILURE:
            return False
        # One failure may be bad luck, so the attempt that follows it is seen to its end.
        return len(report.failures) > 1 or not report.starting

    def _tell(self, report: Report) -> None:
        if report.failures:
            line = f"Waiting for a machine, but {report.failures[-1].rstrip('.')}."
        elif report.starting:
            line = "Waiting for a machine that is starting. That takes some minutes."
        else:
            return
        if line not in self._said and len(self._said) < _MOST_LINES:
            self._said.add(line)
            self._say(line)


def _giving_up(report: Report, resource: str, seconds: float) -> str:
    if report.failures:
        cause = report.failures[-1].rstrip(".")
    elif report.starting:
        cause = "a machine is still starting; PLATFORM_MACHINE_WAIT_MINUTES allows it longer"
    else:
        cause = "the cluster is starting none; `ray status` on its head shows what it has been asked for"
    advice = " To use the CPUs that are up, pass --gpus 0." if resource == "GPU" and _joined("CPU") else ""
    return f"no machine with a {resource} has joined the cluster in {seconds / 60:.1f} minutes: {cause}.{advice}"


def _joined(resource: str) -> float:
    import ray

    return sum(node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"])


def _setting(name: str, default: float) -> float:
    text = os.environ.get(name)
    try:
        value = float(text or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise PlatformError(f"{name} must be a number that is not negative, not {text!r}")
    return value
