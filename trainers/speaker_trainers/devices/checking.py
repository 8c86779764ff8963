"""Runs the self-check on this process's GPU and remembers the verdict. Needs no torch.

The check has a process of its own and a time limit, because a bad driver can crash or hang whatever touches it.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import xxhash
from filelock import FileLock

from speaker_trainers.devices.verdict import Level, Verdict

# Raise it when the self-check changes, so that remembered verdicts are not trusted.
_CHECK_VERSION = 1
_CHECK_COMMAND = [sys.executable, "-P", "-m", "speaker_trainers.training.self_check"]
# It takes about half a minute. A GPU newer than torch's kernels first compiles them.
_CHECK_SECONDS = 240
_LISTING_SECONDS = 20
UNNAMED_GPU = "The GPU"
_process_verdict: Verdict | None = None


@dataclass(frozen=True)
class TrialSize:
    """Of the check's trials. Smaller ones would not overlap, nor show cuDNN's LSTMs sharing a workspace."""

    width: int = 128
    batch: int = 64
    frames: int = 300
    steps_per_epoch: int = 24


TRIAL_SIZE = TrialSize()


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU, as its driver lists it."""

    index: str
    uuid: str
    name: str
    driver: str


def installed_gpus() -> list[Gpu]:
    """None where there is no NVIDIA driver, or it does not answer."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=_LISTING_SECONDS).stdout
        return [Gpu(*line.split(", ")) for line in listing.splitlines()]
    except (OSError, subprocess.SubprocessError, TypeError):
        return []


def visible_among(gpus: list[Gpu]) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves to this process, in its order."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    return [gpu for name in chosen.split(",") for gpu in gpus if name.strip() in (gpu.index, gpu.uuid)]


def process_verdict(remembered_in: Path | None) -> Verdict:
    """`check_gpu` for the GPU that this process would use, found out once."""
    global _process_verdict
    if _process_verdict is None:
        _process_verdict = check_gpu(remembered_in)
    return _process_verdict


def check_gpu(remembered_in: Path | None, gpu: Gpu | None = None, *, afresh: bool = False) -> Verdict:
    """The verdict on `gpu`, or on the one that this process would use.

    It is remembered in the given folder for this model of GPU, driver and torch, unless the check was only unlucky.
    """
    environment = dict(os.environ)
    if gpu:
        environment["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    else:
        gpu = _gpu_in_use()
    if gpu is None or remembered_in is None:
        return _run_check(environment, gpu)[0]
    # The library path can put another cuDNN in the place of torch's.
    identity = [_CHECK_VERSION, gpu.name, gpu.driver, version("torch"), os.environ.get("LD_LIBRARY_PATH")]
    file = remembered_in / f"{xxhash.xxh3_64_hexdigest(json.dumps(identity).encode())}.json"
    if not afresh and (verdict := _recall(file)):
        return verdict
    try:
        remembered_in.mkdir(parents=True, exist_ok=True)
        lock = FileLock(file.with_suffix(".lock")).acquire()
    except OSError:
        # A read-only home can still predict.
        return _run_check(environment, gpu)[0]
    with lock:
        # Another worker with the same kind of GPU may have checked it meanwhile.
        if not afresh and (verdict := _recall(file)):
            return verdict
        verdict, is_final = _run_check(environment, gpu)
        if is_final:
            file.write_text(json.dumps(asdict(verdict)))
        return verdict


def _gpu_in_use() -> Gpu | None:
    """None if that is not certain: among different models, CUDA and nvidia-smi may number them differently."""
    installed = installed_gpus()
    if len({gpu.name for gpu in installed}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return None
    return next(iter(visible_among(installed)), None)


def _recall(file: Path) -> Verdict | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return _verdict_of(json.loads(file.read_bytes()))
    return None


def _verdict_of(fields: dict) -> Verdict:
    return Verdict(fields["name"], Level(fields["level"]), fields["reason"], fields["precision"])


def _run_check(environment: dict[str, str], gpu: Gpu | None) -> tuple[Verdict, bool]:
    """The verdict, and whether checking again would give the same.

    Before each step the check prints what holds if it gets no further, so a crash or a hang has a verdict too.
    """
    try:
        done = subprocess.run(_CHECK_COMMAND, env=environment, capture_output=True, timeout=_CHECK_SECONDS)
        output, ending, is_final = done.stdout, _ending_of(done), done.returncode != -signal.SIGKILL
    except subprocess.TimeoutExpired as late:
        output, ending, is_final = late.stdout or b"", f"did not end within {_CHECK_SECONDS} s", False
    reports = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"name"')]
    if not reports:
        return Verdict(gpu.name if gpu else UNNAMED_GPU, Level.CPU, f"importing torch {ending}"), False
    last = reports[-1]
    if last["next_step"]:
        last["reason"] = f"{last['next_step']} {ending}"
    if gpu:
        last["name"] = gpu.name
    return _verdict_of(last), is_final and last["is_final"]


def _ending_of(done: subprocess.CompletedProcess[bytes]) -> str:
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
    how = signal.strsignal(-done.returncode) if done.returncode < 0 else f"status {done.returncode}"
    return f"ended the process ({how}){': ' if last_words else ''}{last_words}"
