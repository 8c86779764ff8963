"""The user's Hugging Face token, which gated weights need. It leaves this machine only if the cluster file says so."""

import atexit
from typing import Any

import click
from huggingface_hub import get_token

from speaker_platform.cluster import started
from speaker_platform.cluster.layout import HF_TOKEN

_SETTING = "send_hf_token"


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
