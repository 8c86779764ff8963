"""Fetching weights, with the hub's and torchvision's downloads mocked."""

from unittest.mock import Mock

import huggingface_hub
import pytest
import safetensors.torch
import torch
import torchvision

from speaker_trainers.config.model import ALEXNET_WEIGHTS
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
