"""Why the autoscaler's machines did not come, from its logs on the head. It keeps no other record of that.

`make test-cluster` and tests/cluster/test_autoscaling.py fail if Ray words these lines differently.
"""

import re
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class SetupFailure:
    """`machine` is a cloud's id for it, or the address under which the cluster file lists it."""

    machine: str
    cause: str


class AutoscalerLogs:
    """The logs in a Ray session's folder, whole or `from_now_on`. Away from the head there are none."""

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
