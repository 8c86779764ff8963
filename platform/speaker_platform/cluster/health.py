"""How the cluster last started from here is doing, for `platform doctor`. Run as a module, it is the head's end."""

import json
import shutil
import socket
from dataclasses import asdict, dataclass

from speaker_platform.cluster import ssh, started
from speaker_platform.cluster.layout import DASHBOARD_PORT, MLFLOW_PORT, SAVE_PROBLEM
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

_ANSWER_SECONDS = 8
_LEAST_FREE_BYTES = 5 * 10**9
_RESTART = "Run `ray up` with the cluster's file."


@dataclass(frozen=True)
class Problem:
    """Something that is wrong, and what the user can do about it. Each is a sentence."""

    problem: str
    remedy: str


@dataclass(frozen=True)
class ClusterHealth:
    """`head` is its login and address."""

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
        answers, cause = False, error.cause if isinstance(error, ssh.Unreachable) else error
        remedy = "If the cluster is gone, `ray down` with its file forgets it. Until then, pass --local to work here."
        if cluster.is_cloud:
            remedy = f"If your address has changed, edit provider.ssh_from and run `ray up --no-restart`. {remedy}"
        problems = [Problem(f"The head of {cluster} does not answer: {cause}.", remedy)]
    except PlatformError as error:
        problems = [Problem(f"The head's installation is broken or older: {str(error).splitlines()[-1]}", _RESTART)]
    return ClusterHealth(cluster.name, f"{cluster.user}@{cluster.host}", answers, problems)


def saving_problem(home: Home) -> str | None:
    """On the head: why its last save failed."""
    try:
        reason = (home.root / SAVE_PROBLEM).read_text()
    except FileNotFoundError:
        return None
    return f"The head {reason.rstrip('.')}. What it has done since its last save is only on its own disk."


def _head_problems(home: Home) -> list[Problem]:
    problems = []
    if not _listens(DASHBOARD_PORT):
        problems.append(Problem("Ray is not running on the head.", _RESTART))
    if not _listens(MLFLOW_PORT):
        problems.append(Problem(f"MLflow is not running on the head; see {home.root / 'head.log'} there.", _RESTART))
    if reason := saving_problem(home):
        problems.append(Problem(reason, "Give the head's role what it lacks. It tries again every minute."))
    if (free := shutil.disk_usage(home.root).free) < _LEAST_FREE_BYTES:
        remedy = "Remove features with `platform cache`, or give the head a larger disk."
        problems.append(Problem(f"The head's disk has only {free / 1e9:.1f} GB free.", remedy))
    return problems


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    print("\n" + json.dumps([asdict(problem) for problem in _head_problems(Home.from_environment())]))
