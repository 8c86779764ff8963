"""How the cluster last started from here is doing, for `platform doctor`. Run as a module, it is the head's end."""

import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from speaker_platform.autoscaler_reports import NOT_TRIED_AGAIN, AutoscalerLogs
from speaker_platform.cluster import ssh, started
from speaker_platform.cluster.layout import DASHBOARD_PORT, MLFLOW_PORT, SAVE_PROBLEM, launched_config
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.machine import LEAST_FREE_DISK_BYTES, is_listening
from speaker_trainers.errors import last_line

_ANSWER_SECONDS = 8
_RESTART = "Run `ray up` with the cluster's file."


@dataclass(frozen=True)
class Problem:
    """Something that is wrong, and what the user can do about it. Each is a sentence."""

    problem: str
    remedy: str


@dataclass(frozen=True)
class ClusterHealth:
    """What `platform doctor` shows of a cluster. `head` is its login and address."""

    name: str
    head: str
    answers: bool
    problems: list[Problem]


def cluster_health() -> ClusterHealth | None:
    """None if no cluster is up. It takes one SSH connection and a few seconds at most."""
    try:
        cluster = started.latest()
    except PlatformError as error:
        return ClusterHealth("unknown", "unknown", False, [Problem(str(error), _RESTART)])
    if cluster is None:
        return None
    answers = True
    try:
        answer = ssh.run(cluster, ssh.python_module(__name__), seconds=_ANSWER_SECONDS)
        problems = [Problem(**each) for each in json.loads(answer.splitlines()[-1])]
    except (ssh.Unreachable, OSError) as error:
        answers = False
        cause = error.cause if isinstance(error, ssh.Unreachable) else error
        remedy = "If the cluster is gone, `ray down` with its file forgets it. Until then, pass --local to work here."
        if cluster.is_cloud:
            remedy = f"If your address has changed, edit provider.ssh_from and run `ray up --no-restart`. {remedy}"
        problems = [Problem(f"The head of {cluster} does not answer: {cause}.", remedy)]
    except PlatformError as error:
        problems = [Problem(f"The head's installation is broken or older: {last_line(error)}.", _RESTART)]
    return ClusterHealth(cluster.name, f"{cluster.user}@{cluster.host}", answers, problems)


def lasting_problems(home: Home) -> list[Problem]:
    """On the head: what goes wrong in the background, and would show nowhere but in a log. Commands warn of these."""
    problems = []
    with suppress(FileNotFoundError):
        reason = (home.root / SAVE_PROBLEM).read_text().rstrip(".")
        problem = f"The head {reason}. What it has done since its last save is only on its own disk."
        problems.append(Problem(problem, "Put that right before `ray down`. It tries again every minute."))
    listed = launched_config()["provider"].get("worker_ips", [])
    logs = Path(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp", "ray/session_latest/logs")
    if not listed:
        return problems
    for failure in AutoscalerLogs(logs).setup_failures():
        if failure.machine in listed:
            problem = f"The worker {failure.machine} cannot be set up: {failure.cause.rstrip('.')}."
            problems.append(Problem(problem, f"Put that right. {NOT_TRIED_AGAIN}."))
    return problems


def warn_of_lasting_problems(told: set[Problem]) -> None:
    """Prints those of `lasting_problems` that are not yet in `told`, and adds them to it."""
    for each in lasting_problems(Home.from_environment()):
        if each not in told:
            told.add(each)
            print(f"warning: {each.problem} {each.remedy}", file=sys.stderr, flush=True)


def _head_problems(home: Home) -> list[Problem]:
    problems = lasting_problems(home)
    if not is_listening(DASHBOARD_PORT):
        problems.append(Problem("Ray is not running on the head.", _RESTART))
    if not is_listening(MLFLOW_PORT):
        problems.append(Problem(f"MLflow is not running on the head; see {home.root / 'head.log'} there.", _RESTART))
    if (free := shutil.disk_usage(home.root).free) < LEAST_FREE_DISK_BYTES:
        remedy = "Remove features with `platform cache`, or give the head a larger disk."
        problems.append(Problem(f"The head's disk has only {free / 1e9:.1f} GB free.", remedy))
    return problems


if __name__ == "__main__":
    print("\n" + json.dumps([asdict(problem) for problem in _head_problems(Home.from_environment())]))
