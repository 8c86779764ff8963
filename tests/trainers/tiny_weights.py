"""Folders with randomly initialised weights, laid out as the published ones are."""

import tempfile
from collections import OrderedDict
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from speaker_trainers.features.encoder_files import FAMILIES
from speaker_trainers.features.pretrained import WeightsUnavailable, fetch
from speaker_trainers.models.imagenet import LAYOUTS, build

ENCODER_FAMILIES = tuple(FAMILIES)
ENCODER_LAYERS, ENCODER_WIDTH = 3, 16
_SCRATCH = tempfile.TemporaryDirectory()


def tiny_encoder(folder, family, *, seed=0):
    """Saves a whole model, with its decoder or its CTC head, and returns it."""
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(seed)
    if family == "whisper":
        sizes = {"layers": ENCODER_LAYERS, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
        tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
        config = transformers.WhisperConfig(d_model=ENCODER_WIDTH, vocab_size=8, init_std=0.2, **sizes, **tokens)
        model = transformers.WhisperForConditionalGeneration(config)
    else:
        config = transformers.AutoConfig.for_model(
            family,
            hidden_size=ENCODER_WIDTH,
            num_hidden_layers=ENCODER_LAYERS,
            num_attention_heads=2,
            intermediate_size=32,
            conv_dim=[8] * 7,
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            initializer_range=0.2,
            # As in the large models, so that both layouts are covered.
            do_stable_layer_norm=family == "hubert",
        )
        model = transformers.AutoModelForCTC.from_config(config)
    model.save_pretrained(folder)
    return model.eval()


def tiny_onnx(path, shape=("batch", "frames", 80), *, name="feats", outputs=("embs",), pooled=True, seed=0):
    """Saves a network that projects each frame and averages over time, and returns the projection.

    The named axes of `shape` are free, and the last of them is time.
    """
    from onnx import TensorProto, helper, numpy_helper, save

    time = max((axis for axis, size in enumerate(shape) if isinstance(size, str) and axis), default=1)
    bins = 1 if len(shape) == 2 else shape[3 - time]
    weights = np.random.default_rng(seed).normal(size=(bins, ENCODER_WIDTH)).astype(np.float32)
    constants = [numpy_helper.from_array(weights, "weights")]
    if len(shape) == 2:
        constants.append(numpy_helper.from_array(np.array([2]), "last"))
        frames = helper.make_node("Unsqueeze", [name, "last"], ["frames"])
    else:
        frames = helper.make_node("Transpose", [name], ["frames"], perm=[0, time, 3 - time])
    nodes = [frames, helper.make_node("MatMul", ["frames", "weights"], ["x"]), helper.make_node("Relu", ["x"], ["y"])]
    for output in outputs:
        mean = helper.make_node("ReduceMean", ["y"], [output], axes=[1], keepdims=0)
        nodes.append(mean if pooled else helper.make_node("Identity", ["y"], [output]))
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None) for output in outputs],
        constants,
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), path)
    return weights


def published(name):
    """The name, once its weights are here. Skips the test if they cannot be had."""
    try:
        fetch(name)
    except WeightsUnavailable as error:
        pytest.skip(str(error))
    return name


@cache
def random_imagenet(backbone):
    """A folder that lasts as long as the process. Its batch norms have seen noise, so that signals pass through."""
    torch.manual_seed(0)
    with torch.device("meta"):
        model = build(LAYOUTS[backbone].architecture)
    parts = {name: model.get_submodule(name) for name in LAYOUTS[backbone].parts.split()}
    features = torch.nn.Sequential(OrderedDict(parts)).to_empty(device="cpu")
    for module in features.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            module.reset_parameters()
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.bias, 0.5)
    for module in features.modules():
        # A deep random network is chaotic unless its residual branches are faint.
        if getattr(module, "has_skip", False):
            torch.nn.init.constant_(module.bn3.weight, 0.05)
    with torch.no_grad():
        smooth = torch.nn.functional.interpolate(torch.randn(8, 1, 3, 3), 64, mode="bilinear")
        features((smooth + torch.randn(8, 1, 64, 64) / 2).expand(-1, 3, -1, -1))
    folder = Path(_SCRATCH.name, backbone)
    folder.mkdir()
    safetensors.torch.save_file(features.state_dict(), folder / "model.safetensors")
    return str(folder)
