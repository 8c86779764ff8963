"""Finds or downloads pretrained weights, without torch. Only JSON and safetensors files are ever read."""

from functools import cache
from pathlib import Path

import xxhash

from speaker_trainers.config.model import ALEXNET_WEIGHTS
from speaker_trainers.features.alexnet_weights import download_alexnet

CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE = "config.json", "preprocessor_config.json", "model.safetensors"
_FILES = (CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE)


class WeightsUnavailable(Exception):
    pass


def fetch(name: str) -> Path:
    """The folder with `model.safetensors`, for a folder or a Hugging Face name with an optional `@revision`."""
    if _is_folder(name):
        folder = Path(name).expanduser().resolve()
        if not (folder / TENSOR_FILE).is_file():
            raise WeightsUnavailable(f"the weights {name} are unavailable: there is no {folder / TENSOR_FILE}")
        return folder
    return _alexnet() if name == ALEXNET_WEIGHTS else _from_hub(name)


def fingerprint(name: str) -> str:
    """Changes when the weights do: the hub's commit, or a digest of a folder's files."""
    folder = fetch(name)
    if not _is_folder(name):
        return folder.name
    stats = [(path, path.stat()) for file in _FILES if (path := folder / file).exists()]
    return "".join(_digest(path, stat.st_size, stat.st_ctime_ns) for path, stat in stats)


def _is_folder(name: str) -> bool:
    return name.startswith((".", "~")) or Path(name).is_absolute() or Path(name).is_dir()


@cache
def _digest(path: Path, size: int, changed: int) -> str:
    """The size and the time only key the cache."""
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _alexnet() -> Path:
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("speaker_trainers", "torchvision", "alexnet") / TENSOR_FILE
    try:
        if not path.exists():
            download_alexnet(path)
    except (OSError, RuntimeError) as error:
        message = f"AlexNet's weights could not be downloaded ({error}); set model.weights to a folder that has them"
        raise WeightsUnavailable(message) from error
    return path.parent


@cache
def _from_hub(name: str) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    constants.HF_HUB_DISABLE_TELEMETRY = True
    repository, _, revision = name.partition("@")
    # The local copy comes first: it needs no network, and a new upload cannot change the weights between two runs.
    for local in (True, False):
        try:
            with disable_progress_bars():
                found = snapshot_download(
                    repository, revision=revision or None, allow_patterns=list(_FILES), local_files_only=local
                )
        except Exception as error:  # The client's errors have no common base.
            reason = str(error).strip().partition("\n")[0]
            continue
        if all(Path(found, file).is_file() for file in (CONFIG_FILE, TENSOR_FILE)):
            return Path(found)
        reason = (
            f"it has no {TENSOR_FILE}, and pickled weights are not read; name a revision that has, as NAME@REVISION"
        )
    raise WeightsUnavailable(f"the weights {name} are neither a folder nor to be had from Hugging Face: {reason}")
