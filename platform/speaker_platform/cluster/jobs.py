"""On the head: runs a command as a Ray job and passes its output on. The job does not depend on who is watching."""

import os
import shlex
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from speaker_platform.cluster.health import saving_problem
from speaker_platform.cluster.layout import DASHBOARD
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

_POLL_SECONDS = 0.25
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
            home, was_saving = Home.from_environment(), True
            while not abandoned.is_set():
                info = client.get_job_info(job)
                for file, stream in ((errors, sys.stderr), (output, sys.stdout)):
                    stream.buffer.write(file.read())
                    stream.flush()
                problem = saving_problem(home)
                if problem and was_saving:
                    print(f"warning: {problem}", file=sys.stderr, flush=True)
                was_saving = not problem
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
