"""What `platform doctor` finds out about this machine. Each problem comes with its remedy."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from speaker_platform.cluster.health import cluster_health
from speaker_platform.gpus import verdicts_folder
from speaker_platform.home import Home
from speaker_platform.machine import LEAST_FREE_DISK_BYTES, network_file_system, usable_cores, usable_memory
from speaker_platform.spaces.checks import needed_weights
from speaker_platform.spaces.library import load_space, read_space
from speaker_platform.tracking.store import Store, store_problem
from speaker_trainers.devices.checking import check_gpu, installed_gpus, visible_among
from speaker_trainers.devices.verdict import Level, Verdict, cpu_precision
from speaker_trainers.features.pretrained import is_cached

Problems = list[dict[str, str]]
# By the step of the self-check that failed.
_GPU_REMEDIES = {
    "starting CUDA": "Install an NVIDIA driver that this build of torch supports, or a torch built for your driver.",
    "a matrix product": "This build of torch may have no kernels for so old a GPU. Install one that has.",
    "a cuDNN convolution": "Another cuDNN may hide torch's own. Take CUDA's folders out of LD_LIBRARY_PATH.",
}
_OTHER_GPU_REMEDY = (
    "End other programs that use the GPU, or update its driver, then run `platform doctor` again. "
    "Searches still give right results meanwhile, only more slowly."
)


def diagnose(home: Home, say: Callable[[str], None]) -> dict[str, Any]:
    """The findings as plain data. `say` is told of a step that takes a while."""
    problems: Problems = []
    gpus = _gpus(problems, say)
    versions = {name: version(name) for name in ("speaker-platform", "torch", "ray", "mlflow-skinny")}
    return {
        "versions": versions | {"python": platform.python_version()},
        "device": "cuda" if any(gpu["level"] != Level.CPU for gpu in gpus) else "cpu",
        "cpu": {"cores": usable_cores(), "memory_bytes": usable_memory(), "precision": cpu_precision()},
        "gpus": gpus,
        "store": _store(home, problems),
        "weights": _weights(problems),
        "disk": _disk(home, problems),
        "cluster": _cluster(problems),
        "problems": problems,
    }


def _gpus(problems: Problems, say: Callable[[str], None]) -> list[dict[str, Any]]:
    """One entry for each model of GPU. They are checked afresh, and the new verdicts replace the remembered ones."""
    visible, found = visible_among(installed_gpus()), []
    for name, gpu in {gpu.name: gpu for gpu in visible}.items():
        say(f"Checking the {name}, which takes about half a minute")
        verdict = check_gpu(verdicts_folder(), gpu, afresh=True)
        count = sum(each.name == name for each in visible)
        facts = {"level": verdict.level, "reason": verdict.reason, "precision": verdict.precision}
        found.append({"name": name, "count": count, "driver": gpu.driver, **facts, "summary": str(verdict)})
        if verdict.reason:
            problems.append({"problem": str(verdict), "remedy": _remedy_for(verdict)})
    if not installed_gpus() and (shutil.which("nvidia-smi") or Path("/dev/nvidia0").exists()):
        problem = "This machine seems to have an NVIDIA GPU, but `nvidia-smi` lists none."
        problems.append({"problem": problem, "remedy": "Run `nvidia-smi` to see why. A new driver needs a restart."})
    return found


def _remedy_for(verdict: Verdict) -> str:
    if "out of memory" not in verdict.reason:
        for step, remedy in _GPU_REMEDIES.items():
            if verdict.reason.startswith(step):
                return remedy
    return _OTHER_GPU_REMEDY


def _store(home: Home, problems: Problems) -> dict[str, Any]:
    store = Store(home)
    if store.is_own and (kind := network_file_system(home.root)):
        remedy = "Set PLATFORM_HOME to a folder on a local disk, or MLFLOW_TRACKING_URI to an MLflow server."
        problems.append({"problem": f"{home.root} is on {kind}, where SQLite is unsafe.", "remedy": remedy})
    elif problem := store_problem(store):
        remedy = "Check MLFLOW_TRACKING_URI and its credentials, or unset it to use the home's own store."
        if store.is_own:
            remedy = "Mend what is named, or set PLATFORM_HOME to another folder."
        problems.append({"problem": problem, "remedy": remedy})
    return {"uri": store.public_uri}


def _cluster(problems: Problems) -> dict[str, Any] | None:
    if (health := cluster_health()) is None:
        return None
    problems += map(asdict, health.problems)
    return {"name": health.name, "head": health.head, "answers": health.answers}


def _weights(problems: Problems) -> list[dict[str, Any]]:
    """Those of the default space. Nothing is downloaded."""
    from huggingface_hub.constants import HF_HUB_OFFLINE

    space = load_space("default", read_space("default"))
    weights = [{"name": name, "cached": is_cached(name)} for name in needed_weights(space, ["age"])]
    if HF_HUB_OFFLINE and (lacking := [str(each["name"]) for each in weights if not each["cached"]]):
        problem = f"HF_HUB_OFFLINE is set, so default searches would do without {' and '.join(lacking)}."
        problems.append({"problem": problem, "remedy": "Unset it for one search, which downloads them."})
    return weights


def _disk(home: Home, problems: Problems) -> dict[str, Any]:
    free = shutil.disk_usage(home.root).free
    if free < LEAST_FREE_DISK_BYTES:
        problem = f"{home.root} has only {free / 1e9:.1f} GB free."
        problems.append({"problem": problem, "remedy": "Run `platform cache --prune`, or move PLATFORM_HOME."})
    return {"home": str(home.root), "free_bytes": free}
