"""The self-check's verdicts, as this machine's home remembers them."""

from pathlib import Path

from speaker_platform.home import Home
from speaker_trainers.devices.checking import process_verdict
from speaker_trainers.devices.verdict import Verdict


def verdicts_folder() -> Path:
    return Home.from_environment().cache / "devices"


def own_gpu_verdict() -> Verdict:
    """On the GPU that Ray has given to this process."""
    import ray

    context = ray.get_runtime_context()
    return process_verdict(verdicts_folder(), run=f"{context.get_node_id()}-{context.get_job_id()}")
