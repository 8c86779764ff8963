"""Runs the self-check on this process's GPU and remembers the verdict. Importing it needs no torch.

The check has a process of its own and a time limit, because a bad driver can crash or hang whatever touches it.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile

import xxhash
from filelock import FileLock

from speaker_trainers.devices.verdict import Level, Verdict
from speaker_trainers.errors import first_line, last_line

# Raise it when the self-check changes, so that remembered verdicts are not trusted.
_CHECK_VERSION = 1
_CHECK_COMMAND = [sys.executable, "-P", "-m", "speaker_trainers.training.self_check"]
# It takes about half a minute. A GPU newer than torch's kernels first compiles them.
_CHECK_SECONDS = 240
_LISTING_SECONDS = 20
_START_SECONDS = 120
# Unlike a kill from outside, these would happen again.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
UNNAMED_GPU = "The GPU"
_process_verdict: Verdict | None = None


@dataclass(frozen=True)
class TrialSize:
    """The size of the self-check's trials. Smaller ones would not overlap, nor show LSTMs sharing a workspace."""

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
    """Empty where there is no NVIDIA driver, or it does not answer."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
    try:
        status, listing, _ = _run(query, dict(os.environ), _LISTING_SECONDS)
        return [Gpu(*line.split(", ")) for line in listing.splitlines()] if status == 0 else []
    except (OSError, TypeError):
        return []


def visible_among(gpus: list[Gpu]) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves to this process, in its order."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    return [gpu for name in chosen.split(",") for gpu in gpus if name.strip() in (gpu.index, gpu.uuid)]


def process_verdict(remembered_in: Path | None, run: str = "") -> Verdict:
    """`check_gpu` for the GPU that this process is about to use, found out once."""
    global _process_verdict
    if _process_verdict is None:
        _process_verdict = check_gpu(remembered_in, run=run)
        # A remembered verdict is on a model of GPU. This very card, or the driver, may have failed since.
        if _process_verdict.level != Level.CPU and (problem := _problem_with_starting()):
            _process_verdict = Verdict(_process_verdict.name, Level.CPU, f"starting CUDA failed: {problem}")
    return _process_verdict


def check_gpu(remembered_in: Path | None, gpu: Gpu | None = None, *, run: str = "", afresh: bool = False) -> Verdict:
    """The verdict on `gpu`, or on the one that this process would use.

    It is remembered in the given folder for this model of GPU, driver and torch. If the check may only have been
    unlucky, it is remembered just for this card and `run`, which names one command's processes.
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
    of_model, of_card = (remembered_in / _file_name(each) for each in (identity, [*identity, gpu.uuid]))
    if not afresh and (verdict := _recall(of_model, "")):
        return verdict
    try:
        remembered_in.mkdir(parents=True, exist_ok=True)
        lock = FileLock(of_model.with_suffix(".lock")).acquire()
    except OSError:
        # A read-only home can still predict.
        return _run_check(environment, gpu)[0]
    with lock:
        if afresh:
            of_model.unlink(missing_ok=True)
        # Another process may have checked it meanwhile.
        elif verdict := _recall(of_model, "") or _recall(of_card, run):
            return verdict
        verdict, is_final = _run_check(environment, gpu)
        if is_final:
            of_model.write_text(json.dumps(asdict(verdict) | {"run": ""}))
        elif run:
            of_card.write_text(json.dumps(asdict(verdict) | {"run": run}))
        return verdict


def _gpu_in_use() -> Gpu | None:
    """None if that is not certain: among different models, CUDA and nvidia-smi may number them differently."""
    installed = installed_gpus()
    is_certain = (
        len({gpu.name for gpu in installed}) == 1
        or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("GPU-")
    )
    return next(iter(visible_among(installed)), None) if is_certain else None


def _problem_with_starting() -> str:
    """Runs one kernel in this process, on a thread, since a wedged GPU never answers."""
    import torch

    problems = [f"the GPU did not answer within {_START_SECONDS} s"]

    def start() -> None:
        try:
            torch.ones(1, device="cuda").sum().item()
            problems[0] = ""
        except Exception as error:
            problems[0] = first_line(error)

    thread = threading.Thread(target=start, daemon=True)
    thread.start()
    thread.join(_START_SECONDS)
    return problems[0]


def _file_name(identity: list[object]) -> str:
    return f"{xxhash.xxh3_64_hexdigest(json.dumps(identity).encode())}.json"


def _recall(file: Path, run: str) -> Verdict | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(file.read_bytes())
        if fields["run"] == run:
            return _verdict_of(fields)
    return None


def _verdict_of(fields: dict) -> Verdict:
    return Verdict(fields["name"], Level(fields["level"]), fields["reason"], fields["precision"])


def _run_check(environment: dict[str, str], gpu: Gpu | None) -> tuple[Verdict, bool]:
    """The verdict, and whether checking again would give the same.

    Before each step the check prints what holds if it gets no further, so a crash or a hang has a verdict too.
    """
    status, output, errors = _run(_CHECK_COMMAND, environment, _CHECK_SECONDS)
    if status is None:
        ending = f"did not end within {_CHECK_SECONDS} s"
    else:
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        last_words = last_line(errors)[:300]
        ending = f"ended the process ({how}): {last_words}" if last_words else f"ended the process ({how})"
    reports = [json.loads(line) for line in output.splitlines() if line.startswith('{"name"')]
    if not reports:
        return Verdict(gpu.name if gpu else UNNAMED_GPU, Level.CPU, f"importing torch {ending}"), False
    last = reports[-1]
    if last["next_step"]:
        last |= {"reason": f"{last['next_step']} {ending}", "is_final": status is not None and -status in _CRASHES}
    if gpu:
        last["name"] = gpu.name
    return _verdict_of(last), last["is_final"]


def _run(command: list[str], environment: dict[str, str], seconds: float) -> tuple[int | None, str, str]:
    """Its status, or None if it was too slow, then its output and errors.

    Not `subprocess.run`, which waits for the process that it has killed. One that is stuck in a driver never ends.
    """
    with TemporaryFile("w+", errors="replace") as output, TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=errors)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            process.kill()
        output.seek(0)
        errors.seek(0)
        return status, output.read(), errors.read()
