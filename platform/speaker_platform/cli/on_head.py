"""The head's side of a laptop's command. The request comes on standard input, or for a Ray job, in a named file."""

import json
import os
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from speaker_platform.cli.main import parse
from speaker_platform.cli.routes import ROUTES, OnHead, run_here
from speaker_platform.cli.terminal import exit_status
from speaker_platform.cluster.health import warn_of_lasting_problems
from speaker_platform.cluster.jobs import run_as_job
from speaker_platform.cluster.layout import REQUESTS, head_environment, launched_config
from speaker_platform.environment import Environment
from speaker_platform.home import Home

# Long enough to fetch by hand what a job wrote after the laptop had gone.
_KEPT_SECONDS = 30 * 24 * 3600


def _receive() -> int:
    # Unbuffered, since what follows the line is the signal to stop.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as connection:
        request = json.loads(connection.readline())
    folder = _folder(request)
    for name in ("work", *request["outputs"]):
        (folder / name).mkdir(parents=True)
    for other in folder.parent.iterdir():
        if time.time() - other.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    route = ROUTES[parse(request["argv"]).command]
    if not (isinstance(route, OnHead) and route.as_job):
        warn_of_lasting_problems(told=set())
        return _perform(request)
    file = folder / "request.json"
    file.write_text(json.dumps(request))
    command = [sys.executable, "-u", "-m", "speaker_platform.cli.on_head", str(file)]
    return run_as_job(command, folder, shlex.join(["platform", *request["argv"]]))


def _perform(request: dict[str, Any]) -> int:
    os.environ.update(head_environment(launched_config()) | request["terminal"] | request["settings"])
    # So that advice such as how to resume repeats what was typed on the laptop.
    sys.argv = ["platform", *request["argv"]]
    arguments = parse(request["argv"])
    for option, value in (request["changes"] | request["outputs"]).items():
        setattr(arguments, option, Path(value) if isinstance(getattr(arguments, option), Path) else value)
    for name, path in request["locations"].items():
        from speaker_platform.corpora.locations import remember

        remember(name, Path(path), Home.from_environment())
    os.chdir(_folder(request) / "work")
    return run_here(arguments, Environment.current())


def _run_job(file: Path) -> int:
    request = json.loads(file.read_bytes())
    # It may hold the password of the user's MLflow server.
    file.unlink()
    return _perform(request)


def _folder(request: dict[str, Any]) -> Path:
    return Path.home() / REQUESTS / request["name"]


def _main() -> int:
    if len(sys.argv) > 1:
        return _run_job(Path(sys.argv[1]))
    return _receive()


if __name__ == "__main__":
    sys.exit(exit_status(_main))
