"""Finds or downloads pretrained weights, without torch. Only JSON and safetensors files are ever read."""

import time
from functools import cache
from http import HTTPStatus
from pathlib import Path

import xxhash

from speaker_trainers.config.model import ALEXNET_WEIGHTS
from speaker_trainers.errors import first_line
from speaker_trainers.features.alexnet_weights import download_alexnet
from speaker_trainers.parts.files import files_in_use

CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE = "config.json", "preprocessor_config.json", "model.safetensors"
_FILES = (CONFIG_FILE, PREPROCESSOR_FILE, TENSOR_FILE)
# What the built-in spaces and backbones name, so that a new upload cannot change anyone's results.
PINNED_COMMITS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
}
# How the message begins when weights cannot be fetched. Journals keep it as the reason for leaving a branch out.
UNAVAILABLE_PREFIX = "the weights "
# Before each new attempt, while the hub says that it is busy.
_PAUSES_SECONDS = (2, 8, 20)


class WeightsUnavailable(Exception):
    """Pretrained weights cannot be found, fetched or used. The message says which, and why."""


class HubBusy(OSError):
    """Hugging Face has the weights, as far as is known, but will not serve them just now."""


def fetch(name: str) -> Path:
    """The folder with `model.safetensors`, for a folder or a Hugging Face name with an optional `@revision`."""
    if _is_folder(name):
        folder = Path(_located(name)).expanduser().resolve()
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


def with_fingerprint(name: str, expected: str) -> str:
    """A name for exactly the weights that had this fingerprint on another machine, or at another time."""
    if not _is_folder(name):
        return f"{name.partition('@')[0]}@{expected}"
    if fingerprint(name) != expected:
        raise WeightsUnavailable(f"the weights in {name} are not those that the search began with")
    return name


def is_cached(name: str) -> bool:
    """Whether the weights of this Hugging Face name can be had without the network."""
    return _local_copy(name) is not None


def _is_folder(name: str) -> bool:
    name = _located(name)
    return name.startswith((".", "~")) or Path(name).is_absolute() or Path(name).is_dir()


def _located(name: str) -> str:
    """The absolute path of a folder that was found beside the search's space. Any other name stays as it is."""
    files = files_in_use()
    return files.weight_folders.get(name, name) if files else name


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
    # The local copy comes first: it needs no network, and a new upload cannot change the weights between two runs.
    folder = _local_copy(name) or _download(name)
    if not _is_whole(folder):
        raise WeightsUnavailable(
            f"the weights {name} are unavailable: it has no {TENSOR_FILE}, and pickled weights are not read; "
            "name a revision that has, as NAME@REVISION"
        )
    return folder


def _local_copy(name: str) -> Path | None:
    try:
        folder = _snapshot(name, local=True)
    except (OSError, ValueError):
        return None
    return folder if _is_whole(folder) else None


def _download(name: str) -> Path:
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            return _snapshot(name, local=False)
        except Exception as error:  # The client's errors have no common base.
            status = _status_of(error)
            if status != HTTPStatus.TOO_MANY_REQUESTS and status < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise WeightsUnavailable(f"the weights {name} are unavailable: {_explained(error)}") from error
            if (pause := next(pauses, None)) is None:
                raise HubBusy(f"Hugging Face is too busy to serve {name} (HTTP {status}); try again later") from error
        time.sleep(pause)


def _snapshot(name: str, *, local: bool) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    constants.HF_HUB_DISABLE_TELEMETRY = True
    repository, _, revision = name.partition("@")
    with disable_progress_bars():
        found = snapshot_download(
            repository,
            revision=revision or PINNED_COMMITS.get(repository),
            allow_patterns=list(_FILES),
            local_files_only=local,
        )
    return Path(found)


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file() and (folder / TENSOR_FILE).is_file()


def _status_of(error: BaseException | None) -> int:
    """The HTTP status behind an error, which the client may have wrapped in another. 0 if there was no answer."""
    while error is not None:
        if (response := getattr(error, "response", None)) is not None:
            return response.status_code
        error = error.__cause__
    return 0


def _explained(error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    logging_in = "run `hf auth login` or set HF_TOKEN (for a cluster, also provider.send_hf_token in its file)"
    if isinstance(error, GatedRepoError):
        return f"the model is gated. Ask for access on its Hugging Face page, then {logging_in}"
    if isinstance(error, RevisionNotFoundError):
        return "Hugging Face has the model, but no such revision of it"
    if _status_of(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
        return (
            "there is no such folder, and Hugging Face shows no model of that name. Check its spelling; "
            f"if it is private, {logging_in}"
        )
    return f"there is no such folder, and they cannot be had from Hugging Face: {first_line(error)}"
