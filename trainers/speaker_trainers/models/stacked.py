"""Many MLPs of one shape as one batched network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speaker_trainers.models.network import Network

_LAYERS, _HEADS = "backbone.layers.", "heads.linear."


class StackedMlp:
    """The dense layers and heads of a `Network` with an `Mlp`, once for each of several fits and each of their folds.

    `tensors` have the network's own names, and one more dimension in front: [fits * folds, ...]. The first layer reads
    `input_width` values, which may be fewer than the network's.
    """

    def __init__(self, network: Network, input_width: int, seeds: Sequence[int], folds: int) -> None:
        self._config, self._folds = network.config.model, folds
        self.first_weight = f"{_LAYERS}0.0.weight" if self._config.layers else f"{_HEADS}weight"
        state = network.state_dict()
        learned = dict(network.named_parameters())
        randoms = [np.random.default_rng(seed) for seed in seeds]
        self.tensors: dict[str, Tensor] = {}
        for name, tensor in state.items():
            if not name.startswith((_LAYERS, _HEADS)) or not tensor.is_floating_point():
                continue
            layer_weight = state[f"{name.rpartition('.')[0]}.weight"]
            if layer_weight.dim() == 1:
                stacked = tensor.expand(len(seeds) * folds, -1).clone()
            else:
                # As nn.Linear starts. A rotation leaves that distribution as it is, so the bound is the network's.
                shape = (len(tensor), input_width) if name == self.first_weight else tensor.shape
                drawn = np.concatenate([random.random((folds, *shape), np.float32) for random in randoms])
                stacked = torch.from_numpy((2 * drawn - 1) / layer_weight.shape[1] ** 0.5).to(tensor)
            self.tensors[name] = stacked.requires_grad_(name in learned)

    def of_fit(self, number: int) -> dict[str, Tensor]:
        """One fit's part of each tensor, live."""
        return {name: tensor.data[self.places_of(number)] for name, tensor in self.tensors.items()}

    def places_of(self, number: int) -> slice:
        """Of one fit's networks, among all."""
        return slice(number * self._folds, (number + 1) * self._folds)

    def heads(self, x: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """While training: from [fits * folds, clips, inputs] to the same of the heads' outputs.

        `masks` are each layer's dropout, as [fits * folds, width, clips]. Products are computed in the type of `x`.
        """
        return self._run(self.tensors, x, masks)

    @torch.no_grad()
    def evaluate(self, number: int, x: Tensor) -> Tensor:
        """One fit's heads for [folds, clips, inputs], each clip on its own."""
        return self._run(self.of_fit(number), x, None)

    def _run(self, tensors: dict[str, Tensor], x: Tensor, masks: Sequence[Tensor] | None) -> Tensor:
        # With clips last, the channels of all the networks lie in one row, and one batch norm serves them all.
        x = x.mT
        for layer in range(self._config.layers):
            linear, norm = f"{_LAYERS}{layer}.0.", f"{_LAYERS}{layer}.1."
            if self._config.batch_norm:
                x = torch.bmm(tensors[f"{linear}weight"].to(x.dtype), x)
                mean, variance = (tensors[norm + name].view(-1) for name in ("running_mean", "running_var"))
                weight, bias = tensors[f"{norm}weight"].view(-1), tensors[f"{norm}bias"].view(-1)
                channels = x.view(1, -1, x.shape[2])
                x = functional.batch_norm(channels, mean, variance, weight, bias, masks is not None).view(x.shape)
            else:
                x = _dense(tensors, linear, x)
            x = functional.relu(x) if masks is None else functional.relu(x) * masks[layer]
        return _dense(tensors, _HEADS, x.float()).mT


def _dense(tensors: dict[str, Tensor], layer: str, x: Tensor) -> Tensor:
    return torch.baddbmm(tensors[f"{layer}bias"].unsqueeze(2).to(x.dtype), tensors[f"{layer}weight"].to(x.dtype), x)
