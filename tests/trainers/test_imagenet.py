from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from speaker_trainers.config import ModelConfig
from speaker_trainers.features.pretrained import WeightsUnavailable, fetch
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.models.imagenet import LAYOUTS, ImageNetwork
from speaker_trainers.training import frames
from speaker_trainers.training.checkpoints import Checkpoint
from trainers.planted import fold_of, job_of, planted_corpus, store_of, train
from trainers.tiny_weights import published, random_imagenet

CLIPS, LABELS = planted_corpus()
FOLD = replace(fold_of(LABELS), train=np.arange(8), validation=np.arange(100, 104))
# Per network: its last convolution, and the blocks that the second stage retrains.
STAGES = {
    "alexnet": ("features.10.", ("features.6.", "features.8.", "features.10.")),
    "vgg16": ("features.28.", tuple(f"features.{index}." for index in (17, 19, 21, 24, 26, 28))),
    "resnet18": ("layer4.1.conv2.", ("layer3.", "layer4.")),
    "resnet50": ("layer4.2.conv3.", ("layer3.", "layer4.")),
    "densenet121": ("features.denseblock4.denselayer16.conv2.", ("features.denseblock4.", "features.norm5.")),
    "efficientnet_b0": ("conv_head.", ("blocks.5.", "blocks.6.", "conv_head.", "bn2.")),
    "mobilenet_v2": ("conv_head.", ("blocks.5.2.", "blocks.6.", "conv_head.", "bn2.")),
}


def run(job):
    (result,) = train([job], FOLD, store_of(CLIPS))
    assert result["error"] is None
    return result


def changed_and_all(job, weights):
    """Tensors by their names in the original file."""
    original = safetensors.torch.load_file(fetch(job.config.model.weights) / "model.safetensors")
    network = ImageNetwork(job.config.model, 8)
    trained = safetensors.torch.load(weights)
    names = {
        f"{prefix}.{key}": f"backbone.blocks.{index}.{key}"
        for index, (prefix, block) in enumerate(zip(network.names, network.blocks, strict=True))
        for key in block.state_dict()
        if "num_batches" not in key
    }
    return {name for name, ours in names.items() if not trained[ours].equal(original[name])}, set(names)


@pytest.mark.parametrize("backbone", LAYOUTS)
def test_each_stage_changes_its_layers_and_no_others_batch_norms_included(backbone):
    # Random crops, so that every step runs the frozen blocks too.
    settings = {"length": {"crop": "random"}, "training": {"epochs": 1, "precision": "float32"}}
    weights = None
    for unfreeze, prefixes in zip(("last_conv", "last_blocks"), STAGES[backbone], strict=True):
        job = replace(job_of(backbone, model={"unfreeze": unfreeze}, **settings), initial_weights=weights)
        weights = run(job)["weights"]
        changed, names = changed_and_all(job, weights)
        expected = {name for name in names if name.startswith(prefixes)}
        assert changed <= expected
        # A bias just before a batch norm has no gradient.
        assert {name for name in expected if not name.endswith("bias")} <= changed


def test_frozen_blocks_run_once_per_clip_and_change_nothing_by_it(monkeypatch):
    images, start = [], ImageNetwork.start
    monkeypatch.setattr(ImageNetwork, "start", lambda *given: images.append(len(given[1])) or start(*given))
    training = {"epochs": 3, "precision": "float32"}
    kept = run(job_of("resnet18", training=training))
    assert sum(images) == 8 + 4

    run(job_of("resnet18", training=training, augmentation={"time_mask": 0.1}))
    assert sum(images) == 12 + 3 * 8 + 4

    monkeypatch.setattr(frames, "_CPU_BYTES_KEPT", 0)
    recomputed = run(job_of("resnet18", training=training))
    np.testing.assert_allclose(recomputed["outputs"]["age"], kept["outputs"]["age"], atol=0.1)


def test_checkpoints_hold_no_frozen_weights():
    result = run(job_of("resnet18", model={"unfreeze": "none"}, training={"epochs": 1}))
    checkpoint = Checkpoint.from_bytes(result["checkpoints"][0])
    assert [name for name in checkpoint.state | checkpoint.best_weights if "blocks" in name] == []


def test_stored_model_needs_no_pretrained_weights():
    job = job_of("resnet18", training={"epochs": 1})
    result = run(job)
    config = job.config.model_copy(update={"model": job.config.model.model_copy(update={"weights": "/nowhere"})})
    model = TrainedModel(ModelDescription(config=config, targets=FOLD.targets), result["weights"])
    np.testing.assert_allclose(model.outputs_rows(store_of(CLIPS), FOLD.validation)["age"], result["outputs"]["age"])


@pytest.mark.parametrize("backbone", ["resnet18", "efficientnet_b0", "mobilenet_v2"])
def test_published_weights_give_timms_feature_maps(backbone):
    config = ModelConfig(backbone=backbone, unfreeze="none")
    reference = timm.create_model(LAYOUTS[backbone].architecture).eval()
    safetensors.torch.load_model(reference, fetch(published(config.imagenet_weights)) / "model.safetensors")
    network, x = ImageNetwork(config, 224).eval(), torch.randn(1, 224, 224)
    network.load_pretrained()
    with torch.no_grad():
        expected = reference.forward_features(x.transpose(1, 2).expand(1, 3, -1, -1))
        torch.testing.assert_close(network.start(x, torch.ones(1, 224, 1)), expected, rtol=1e-3, atol=1e-3)


def test_weights_of_another_network_are_refused():
    network = ImageNetwork(ModelConfig(backbone="resnet18", weights=random_imagenet("mobilenet_v2")), 8)
    with pytest.raises(WeightsUnavailable, match="does not hold the weights of resnet18"):
        network.load_pretrained()
