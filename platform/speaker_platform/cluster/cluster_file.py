"""What is wrong with a cluster file, found before any machine is started, and its setting `send_hf_token`.

Gated weights need the user's Hugging Face token. It leaves this machine only if that setting says so.
"""

import atexit
import re
from collections.abc import Iterator
from typing import Any

import click
from huggingface_hub import get_token

from speaker_platform.cluster import started
from speaker_platform.cluster.layout import HF_TOKEN

PLACEHOLDER = "FILL_IN"
# It becomes part of the names of a folder, a cloud role and a key.
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,39}", re.ASCII)

_SETTING = "send_hf_token"


def file_problems(config: dict[str, Any]) -> list[str]:
    problems = [f"{place}: replace {PLACEHOLDER} as the comment there says" for place in unfilled_places(config)]
    if not _NAME.fullmatch(config["cluster_name"]):
        problems.append(f"cluster_name: use up to 40 letters, digits, - and _, not {config['cluster_name']!r}")
    if config.get("auth_mode") != "token":
        problems.append("auth_mode: must be token, or anyone who reaches Ray's ports can run code on the cluster")
    return problems


def unfilled_places(config: dict[str, Any]) -> list[str]:
    return list(_unfilled(config, ""))


def _unfilled(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _unfilled(each, f"{place}.{key}".lstrip("."))
    elif PLACEHOLDER in str(value):
        yield place


def token_problems(config: dict[str, Any]) -> list[str]:
    wanted = config["provider"].get(_SETTING, False)
    if not isinstance(wanted, bool):
        return [f"provider.{_SETTING}: must be true or false, not {wanted!r}"]
    if wanted and not get_token():
        return [f"provider.{_SETTING}: there is no token here; set HF_TOKEN or run `hf auth login`"]
    return []


def token_mount(config: dict[str, Any]) -> dict[str, str]:
    """An entry for `file_mounts`. Without the setting the file is empty, and so wipes a token that was sent before."""
    token = get_token() or ""
    if token and not config["provider"].get(_SETTING):
        click.echo(f"Your Hugging Face token stays here. For gated weights, set provider.{_SETTING}: true.", err=True)
        token = ""
    file = started.folder_of(config["cluster_name"]) / "hf_token"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)
    file.write_text(token)
    atexit.register(file.unlink, missing_ok=True)
    return {f"~/{HF_TOKEN}": str(file)}
