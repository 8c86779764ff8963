"""What Ray says about a cluster's machines, and about those that its autoscaler is starting.

Ray has no public interface for this. tests/cluster/test_autoscaling.py and `make test-cluster` guard the private parts
and the logs that are read here.
"""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

# The first autoscaler keeps no record of a worker whose set-up failed. Its log has the commands' output among these.
_COMMAND_FAILED = re.compile(r"NodeUpdater: .* commands failed")
_SETUP_FAILED = "New status: update-failed"
_TRACEBACK = re.compile(r"Full traceback: .*?Error message: ", re.DOTALL)
_RAYS_OWN_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+\s")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SSH_CHATTER = re.compile(r"Warning: Permanently added|(Shared c|C)onnection to \S+ closed\.")
_LINES_OF_CAUSE = 3
# The second autoscaler's status says that a launch failed, and only its log says why.
_LAUNCH_FAILED = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.*)")


@dataclass(frozen=True)
class Report:
    """The state of the autoscaler's work."""

    # Machines that are being launched or set up.
    starting: int = 0
    # Why machines did not come, a sentence for each failure, the latest last.
    failures: tuple[str, ...] = ()


class AutoscalerReports:
    """Reads the joined cluster's autoscaler. Failures from before this object was made are left out."""

    def __init__(self) -> None:
        import ray

        self._since = int(time.time())
        context = ray.get_runtime_context()
        self._address = context.gcs_address
        logs = Path(context.get_temp_dir(), context.get_session_name(), "logs")
        self._output, self._complaints = _Log(logs / "monitor.out"), _Log(logs / "monitor.err")
        self._log = _Log(logs / "monitor.log")

    def read(self) -> Report:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_ERROR
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import _internal_kv_get

        if crash := _internal_kv_get(DEBUG_AUTOSCALING_ERROR):
            return Report(failures=(f"Ray's autoscaler has ended: {crash.decode().strip().splitlines()[-1]}",))
        # `ray up` runs the first autoscaler here, and KubeRay the second.
        return self._of_second_autoscaler() if is_autoscaler_v2(fetch_from_server=True) else self._of_first_autoscaler()

    def _of_first_autoscaler(self) -> Report:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
        from ray.experimental.internal_kv import _internal_kv_get

        summary = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
        if summary is None:
            return Report()
        causes = setup_failures(self._output.new_text(), self._complaints.new_text())
        failures = [f"a worker cannot be set up: {cause}" for cause in causes]
        for node_type, record in summary["node_availability_summary"]["node_availabilities"].items():
            if not record["is_available"] and record["last_checked_timestamp"] >= self._since:
                why = record["unavailable_node_information"]
                failures.append(_launch_failure(node_type, f"{why['category']}: {why['description']}"))
        return Report(len(summary["pending_nodes"]), tuple(failures))

    def _of_second_autoscaler(self) -> Report:
        from ray.autoscaler.v2.sdk import get_cluster_status

        status = get_cluster_status(self._address)
        recent = [each for each in status.failed_launches if each.failed_ts_s >= self._since]
        recent.sort(key=lambda each: each.failed_ts_s)
        causes = {each.ray_node_type_name: each.details for each in recent}
        causes |= dict(_LAUNCH_FAILED.findall(self._log.new_text()))
        failures = tuple(_launch_failure(each.ray_node_type_name, causes[each.ray_node_type_name]) for each in recent)
        return Report(len(status.pending_nodes) + len(status.pending_launches), failures)


class _Log:
    """A file from where it ends now. It is missing where the driver is not on the head."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = path.stat().st_size if path.exists() else 0

    def new_text(self) -> str:
        if not self._path.exists():
            return ""
        with self._path.open("rb") as file:
            file.seek(self._start)
            return file.read().decode(errors="replace")


def setup_failures(output: str, complaints: str) -> list[str]:
    """Why each set-up in the autoscaler's logs failed: a command's last lines, or else what ssh or rsync said."""
    of_ssh = [line for line in _shown_lines(complaints) if not _SSH_CHATTER.match(line)]
    causes: list[str] = []
    printed: list[str] = []
    of_commands: list[str] = []
    for line in _shown_lines(_TRACEBACK.sub("", output)):
        if _COMMAND_FAILED.search(line):
            of_commands.append(" ".join(printed[-_LINES_OF_CAUSE:]))
        elif _SETUP_FAILED in line and of_commands:
            causes.append(of_commands.pop())
        elif _SETUP_FAILED in line:
            causes.append(of_ssh[-1] if of_ssh else "it does not answer SSH")
        elif not _RAYS_OWN_LINE.match(line):
            printed.append(line)
    return causes


def _shown_lines(text: str) -> list[str]:
    """As a terminal would leave them, without colours and without the progress bars that were written over."""
    lines = (line.rstrip().rpartition("\r")[2].strip() for line in _TERMINAL_CODES.sub("", text).split("\n"))
    return [line for line in lines if line]


def live_nodes(address: str) -> int:
    """How many machines the cluster at the address has; none while its head is starting."""
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.core.generated.gcs_pb2 import GcsNodeInfo
    from ray.exceptions import RpcError

    try:
        nodes = GcsClient(address=address).get_all_node_info(timeout=5).values()
    except RpcError:
        return 0
    return sum(node.state == GcsNodeInfo.ALIVE for node in nodes)


def _launch_failure(node_type: str, cause: str) -> str:
    # AWS encodes each refusal anew, at great length.
    return f"a worker of type {node_type} cannot be launched: {cause.partition(' Encoded authorization')[0]}"
