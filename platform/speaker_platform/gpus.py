"""The self-check's verdicts, as this machine's home remembers them."""

from pathlib import Path

from speaker_platform.home import Home
from speaker_trainers.devices.checking import process_verdict
from speaker_trainers.devices.verdict import Verdict


def verdicts_folder() -> Path:
    return Home.from_environment().cache / "devices"


def own_gpu_verdict() -> Verdict:
    """On the GPU that Ray has given to this process."""
    return process_verdict(verdicts_folder())
