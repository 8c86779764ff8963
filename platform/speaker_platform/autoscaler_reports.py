"""What Ray's autoscaler is doing: the machines that it is starting, and why others did not come.

Ray has no public interface for this, so this module reads its private status and its logs on the head.
tests/cluster/test_autoscaling.py and `make test-cluster` fail if either changes.
"""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from speaker_trainers.errors import last_line

NOT_TRIED_AGAIN = "Ray does not try that machine again until the next `ray up`"

# The output of the set-up's commands comes among these.
_ABOUT_MACHINE = re.compile(r"NodeUpdater: (\S+): (.*)")
_COMMAND_FAILED = "commands failed"
_SETUP_FAILED = "New status: update-failed"
_TRACEBACK = re.compile(r"Full traceback: .*?Error message: ", re.DOTALL)
_RAYS_OWN_LINE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d+\s")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SSH_CHATTER = re.compile(r"Warning: Permanently added|(Shared c|C)onnection to \S+ closed\.")
_LAUNCH_FAILED = re.compile(r"Failed to launch \d+ nodes of type (\S+): (.*)")
_LINES_OF_CAUSE = 3
_OUTPUT, _COMPLAINTS, _LOG = "monitor.out", "monitor.err", "monitor.log"

# The autoscaler begins to set up a new machine in its next round, 5 s later.
_UNTOUCHED_SECONDS = 15


@dataclass(frozen=True)
class SetupFailure:
    """A machine that was launched but could not be set up. `machine` is a cloud's ID for it, or its listed address."""

    machine: str
    cause: str


class AutoscalerLogs:
    """Reads the autoscaler's logs in a Ray session's folder, whole or `from_now_on`. Only the head has any."""

    def __init__(self, folder: Path, *, from_now_on: bool = False) -> None:
        self._folder = folder
        files = (folder / name for name in (_OUTPUT, _COMPLAINTS, _LOG))
        self._starts = {file.name: file.stat().st_size for file in files if from_now_on and file.exists()}

    def setup_failures(self) -> list[SetupFailure]:
        """In order. The cause is the last lines of the command that failed, or else what ssh or rsync said last."""
        of_ssh = [line for line in _shown_lines(self._text(_COMPLAINTS)) if not _SSH_CHATTER.match(line)]
        printed: list[str] = []
        # Several machines are set up at once, so their lines may be mixed.
        of_commands: list[SetupFailure] = []
        failures, machine = [], ""
        for line in _shown_lines(_TRACEBACK.sub("", self._text(_OUTPUT))):
            if about := _ABOUT_MACHINE.search(line):
                machine = about[1]
                if _COMMAND_FAILED in about[2]:
                    of_commands.append(SetupFailure(machine, " ".join(printed[-_LINES_OF_CAUSE:])))
            elif _SETUP_FAILED in line and of_commands:
                failures.append(of_commands.pop(0))
            elif _SETUP_FAILED in line:
                failures.append(SetupFailure(machine, of_ssh[-1] if of_ssh else "it does not answer SSH"))
            elif not _RAYS_OWN_LINE.match(line):
                printed.append(line)
        return failures

    def launch_failures(self) -> dict[str, str]:
        """The second autoscaler's latest cause for each node type. Its status says only that a launch failed."""
        return dict(_LAUNCH_FAILED.findall(self._text(_LOG)))

    def _text(self, name: str) -> str:
        try:
            with (self._folder / name).open("rb") as file:
                file.seek(self._starts.get(name, 0))
                return file.read().decode(errors="replace")
        except FileNotFoundError:
            return ""


def _shown_lines(text: str) -> list[str]:
    """As a terminal would leave them, without colours and without the progress bars that were written over."""
    lines = (line.rstrip().rpartition("\r")[2].strip() for line in _TERMINAL_CODES.sub("", text).split("\n"))
    return [line for line in lines if line]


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
        self._logs, self._new_logs = AutoscalerLogs(logs), AutoscalerLogs(logs, from_now_on=True)
        self._untouched_since: dict[str, float] = {}

    def read(self) -> Report:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_ERROR
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import _internal_kv_get

        if crash := _internal_kv_get(DEBUG_AUTOSCALING_ERROR):
            return Report(failures=(f"Ray's autoscaler has ended: {last_line(crash.decode())}",))
        # `ray up` runs the first autoscaler here, and KubeRay the second.
        return self._of_second_autoscaler() if is_autoscaler_v2(fetch_from_server=True) else self._of_first_autoscaler()

    def _of_first_autoscaler(self) -> Report:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
        from ray.experimental.internal_kv import _internal_kv_get

        summary = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
        if summary is None:
            return Report()
        failures = [f"a worker cannot be set up: {each.cause}" for each in self._new_logs.setup_failures()]
        # A listed machine whose set-up has failed once is counted as starting for ever.
        given_up = self._untouched(summary["pending_nodes"])
        if given_up and (earlier := self._logs.setup_failures()):
            failures.append(f"a worker cannot be set up: {earlier[-1].cause.rstrip('.')}. {NOT_TRIED_AGAIN}")
        for node_type, record in summary["node_availability_summary"]["node_availabilities"].items():
            if not record["is_available"] and record["last_checked_timestamp"] >= self._since:
                why = record["unavailable_node_information"]
                failures.append(_launch_failure(node_type, f"{why['category']}: {why['description']}"))
        return Report(len(summary["pending_nodes"]) - given_up, tuple(failures))

    def _untouched(self, pending: list[list[str]]) -> int:
        """How many of the pending machines the autoscaler has long left as they were launched."""
        now = time.monotonic()
        addresses = [address for address, _, status in pending if status == "uninitialized"]
        self._untouched_since = {address: self._untouched_since.get(address, now) for address in addresses}
        return sum(now - since >= _UNTOUCHED_SECONDS for since in self._untouched_since.values())

    def _of_second_autoscaler(self) -> Report:
        from ray.autoscaler.v2.sdk import get_cluster_status

        status = get_cluster_status(self._address)
        recent = [each for each in status.failed_launches if each.failed_ts_s >= self._since]
        recent.sort(key=lambda each: each.failed_ts_s)
        causes = {each.ray_node_type_name: each.details for each in recent}
        causes |= self._new_logs.launch_failures()
        failures = tuple(_launch_failure(each.ray_node_type_name, causes[each.ray_node_type_name]) for each in recent)
        return Report(len(status.pending_nodes) + len(status.pending_launches), failures)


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
