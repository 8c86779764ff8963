"""On the head: runs a command as a Ray job and passes its output on. The job does not depend on who is watching."""

import os
import shlex
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from speaker_platform.cluster.health import Problem, warn_of_lasting_problems
from speaker_platform.cluster.layout import DASHBOARD
from speaker_platform.errors import PlatformError

_POLL_SECONDS = 0.25
_PROBLEM_SECONDS = 15
# Ray's default of 3 s is too short for a search to close its journal.
_SECONDS_TO_STOP = 60


def run_as_job(command: Sequence[str], folder: Path, description: str) -> int:
    """A byte on standard input stops the job. The input's end means that the laptop has gone, and leaves it running."""
    from ray.job_submission import JobStatus, JobSubmissionClient

    # Ray would prefer these to the address that it is given.
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)
    # Apart, unlike in Ray's own log of a job, so that `--json` stays clean.
    out, err = folder / "stdout", folder / "stderr"
    with out.open("x+b") as output, err.open("x+b") as errors:
        try:
            client = JobSubmissionClient(DASHBOARD)
            job = client.submit_job(
                entrypoint=f"exec {shlex.join(command)} >{shlex.quote(str(out))} 2>{shlex.quote(str(err))}",
                runtime_env={"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_SECONDS_TO_STOP)}},
                metadata={"command": description},
            )
            abandoned = threading.Event()

            def listen() -> None:
                if os.read(sys.stdin.fileno(), 1):
                    client.stop_job(job)
                else:
                    abandoned.set()

            threading.Thread(target=listen, daemon=True).start()
            told: set[Problem] = set()
            next_look = 0.0
            while not abandoned.is_set():
                info = client.get_job_info(job)
                for file, stream in ((errors, sys.stderr), (output, sys.stdout)):
                    stream.buffer.write(file.read())
                    stream.flush()
                if time.monotonic() >= next_look:
                    warn_of_lasting_problems(told)
                    next_look = time.monotonic() + _PROBLEM_SECONDS
                if info.status == JobStatus.STOPPED:
                    return 130
                if info.status.is_terminal():
                    if info.driver_exit_code is None or info.driver_exit_code < 0:
                        raise PlatformError(f"the Ray job {job} was lost: {info.message}")
                    return info.driver_exit_code
                time.sleep(_POLL_SECONDS)
            return 0
        except (ConnectionError, RuntimeError) as error:
            raise PlatformError(f"Ray on the head does not answer: {error}. `ray up` starts it again.") from error
