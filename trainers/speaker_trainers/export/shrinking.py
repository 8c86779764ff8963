"""What `--int8` does to a traced graph."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.export.graph import quietly
from speaker_trainers.features.spectral import LARGEST_CACHED

# In the name of a tensor that must not be rounded.
EXACT_WEIGHTS = "exact_weights"
# The end of the name of torchaudio's filter bank, whose input spans too many decibels for 8 bits.
_MEL_FILTERS = "mel_scale.fb"
# Smaller tensors save little, and among them are all that are not learned, such as filter banks.
_LEAST_HALVED_SIZE = 50_000
# An MLP's first layer with this many weights is worth rounding to 8 bits.
LEAST_WIDE_LAYER = 200_000


def balance_products(module: nn.Module, example: Tensor) -> None:
    """Readies the module's linear layers for 8 bits, by what they are given for the example. No output changes."""
    largest: dict[nn.Module, Tensor] = {}

    def note_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        largest[layer] = inputs[0].abs().flatten(0, -2).amax(dim=0)

    linear = {name: each for name, each in module.named_modules() if isinstance(each, nn.Linear)}
    hooks = [each.register_forward_pre_hook(note_input) for each in linear.values()]
    with torch.no_grad():
        module(example)
    for hook in hooks:
        hook.remove()
    for name, layer in linear.items():
        # Some families read a layer's weights without calling it.
        if layer in largest:
            module.set_submodule(name, _BalancedLinear(layer, largest[layer]))


class _BalancedLinear(nn.Module):
    """A linear layer whose input is first brought to an even range, because 8 bits have one scale for all of it.

    A transformer has a few channels and a few frames that are far larger than the rest. Half of each channel's excess
    moves into the weights (SmoothQuant, Xiao et al. 2023), and each frame is divided by its largest value.
    """

    factors: Tensor

    def __init__(self, layer: nn.Linear, largest: Tensor) -> None:
        super().__init__()
        excess = largest.clamp(min=largest.quantile(0.5).clamp(min=1e-6)).sqrt()
        self.register_buffer("factors", 1 / excess)
        self.weight, self.bias = nn.Parameter((layer.weight * excess).T.contiguous()), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.factors
        sizes = x.abs().amax(dim=-1, keepdim=True) + 1e-12
        product = ((x / sizes) @ self.weight) * sizes
        return product if self.bias is None else product + self.bias


class ConvolutionAsProduct(nn.Module):
    """A `Conv1d` with a bias as a linear layer over each step's frames, since only products are fast in 8 bits."""

    def __init__(self, layer: nn.Conv1d) -> None:
        super().__init__()
        (self.width,), (self.stride,), self.padding = layer.kernel_size, layer.stride, int(layer.padding[0])
        self.linear = nn.Linear(self.width * layer.in_channels, layer.out_channels)
        self.linear.load_state_dict({"weight": layer.weight.mT.flatten(1), "bias": layer.bias})

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x.mT, (0, 0, self.padding, self.padding))
        last = x.shape[1] - self.width + 1
        return self.linear(torch.cat([x[:, n : last + n : self.stride] for n in range(self.width)], dim=2)).mT


def as_product(layer: nn.Linear) -> nn.Module:
    """The layer in a form that `quantize_products` finds, for inputs that have an even range already."""
    return _BalancedLinear(layer, torch.ones(layer.in_features))


def quantize_products(model: onnx.ModelProto, least_size: int = 0) -> onnx.ModelProto:
    """Products with learned matrices of at least `least_size` weights run in 8-bit integers."""
    fixed = {each.name for each in model.graph.initializer if each.name.endswith(_MEL_FILTERS)}
    exact = [node.name for node in model.graph.node if fixed.intersection(node.input)]
    large = {each.name for each in model.graph.initializer if np.prod(each.dims) >= least_size}
    chosen = [node.name for node in model.graph.node if large.intersection(node.input)] if least_size else None
    with tempfile.TemporaryDirectory() as folder, quietly():
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            nodes_to_quantize=chosen,
            nodes_to_exclude=exact,
        )
        quantized = onnx.load(path)
    del quantized.graph.value_info[:]
    return quantized


def halve_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores large tensors in float16. ONNX Runtime widens them when it loads the file, so only the size changes."""
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT or EXACT_WEIGHTS in tensor.name:
            continue
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.size >= _LEAST_HALVED_SIZE and np.abs(values).max() <= LARGEST_CACHED:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return model
