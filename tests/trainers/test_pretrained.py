"""Fetching weights, with the hub's and torchvision's downloads mocked."""

import re
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torchvision

from speaker_trainers.config.model import ALEXNET_WEIGHTS, IMAGENET_WEIGHTS
from speaker_trainers.features import pretrained
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable, fetch, fingerprint


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download := Mock())
    yield download
    pretrained._from_hub.cache_clear()


def folder_with(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).write_text('{"model_type": "bert"}')
    return str(folder)


def test_local_copy_is_used_without_the_network_and_named_by_its_commit(hub, tmp_path):
    hub.return_value = folder_with(tmp_path / "c0ffee", "config.json", "model.safetensors")
    assert fingerprint("some/encoder@v2") == "c0ffee"
    (call,) = hub.call_args_list
    assert (call.args, call.kwargs["revision"], call.kwargs["local_files_only"]) == (("some/encoder",), "v2", True)


def test_unreachable_weights_say_which_and_why(hub):
    hub.side_effect = OSError("no route\nand much more")
    with pytest.raises(WeightsUnavailable, match=r"some/encoder .*: no route$"):
        fetch("some/encoder")


def test_built_in_weights_are_fetched_at_their_pinned_commit(hub, tmp_path):
    hub.return_value = folder_with(tmp_path / "copy", "config.json", "model.safetensors")
    fetch("openai/whisper-tiny")
    assert hub.call_args.kwargs["revision"] == pretrained.PINNED_COMMITS["openai/whisper-tiny"]


def test_every_built_in_name_is_pinned():
    spaces = "".join(path.read_text() for path in (Path(__file__).parents[2] / "search_spaces").glob("*.yaml"))
    names = {*re.findall(r"encoder: ([\w-]+/[\w.-]+)", spaces), *IMAGENET_WEIGHTS.values()} - {ALEXNET_WEIGHTS}
    assert names == set(pretrained.PINNED_COMMITS)


@pytest.fixture
def refusing_hub(monkeypatch, tmp_path):
    """A server on loopback that gives every request the answer in `.answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, code = server.answer
            server.requests += 1
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *given):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, endpoint = 0, f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.snapshot_download, endpoint=endpoint, cache_dir=tmp_path, token=False)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(pretrained, "_PAUSES_SECONDS", (0, 0))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((401, ""), "shows no model of that name. Check its spelling; if it is private, run `hf auth login`"),
        ((403, "GatedRepo"), "the model is gated. Ask for access"),
        ((404, "RevisionNotFound"), "no such revision"),
    ],
)
def test_refusal_by_the_hub_says_what_to_do(refusing_hub, answer, advice):
    refusing_hub.answer = answer
    with pytest.raises(WeightsUnavailable, match=advice):
        fetch("some/encoder")


def test_busy_hub_is_asked_again_and_is_no_verdict_on_the_weights(refusing_hub):
    refusing_hub.answer = (429, "")
    with pytest.raises(pretrained.HubBusy, match=r"HTTP 429.*try again later"):
        fetch("some/encoder")
    assert refusing_hub.requests == 3


def test_pickled_weights_are_not_read(hub, tmp_path):
    hub.return_value = folder = folder_with(tmp_path / "pickled", "config.json", "pytorch_model.bin")
    for name in ("some/encoder", folder):
        with pytest.raises(WeightsUnavailable, match=r"no .*model\.safetensors"):
            fetch(name)


def test_missing_folder_is_not_looked_up_on_the_hub(hub, tmp_path):
    with pytest.raises(WeightsUnavailable, match="gone"):
        fetch(str(tmp_path / "gone"))
    hub.assert_not_called()


def test_model_of_another_type_is_no_encoder(tmp_path):
    with pytest.raises(WeightsUnavailable, match="model type is bert"):
        EncoderFiles(folder_with(tmp_path / "bert", "config.json", "model.safetensors"))


def test_alexnet_is_converted_once_and_a_failure_says_what_to_do(monkeypatch, tmp_path):
    download = Mock(
        side_effect=[OSError("no route"), {"features.0.bias": torch.ones(2), "classifier.1.bias": torch.ones(2)}]
    )
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", download)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *parts: tmp_path)
    with pytest.raises(WeightsUnavailable, match=r"no route.*model\.weights"):
        fetch(ALEXNET_WEIGHTS)
    assert fetch(ALEXNET_WEIGHTS) == fetch(ALEXNET_WEIGHTS) == tmp_path
    assert list(safetensors.torch.load_file(tmp_path / "model.safetensors")) == ["features.0.bias"]
    assert download.call_args.kwargs == {"progress": False, "check_hash": True, "weights_only": True}
