"""Adam or AdamW, with its learning rates and all of its state in tensors that exist from the start."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from speaker_trainers.config import TrainingConfig
from speaker_trainers.models.network import Network


class ParameterGroup(NamedTuple):
    """Parameters, by name, that take the same share of the learning rate and the same weight decay."""

    parameters: Mapping[str, Tensor]
    rate_share: float
    weight_decay: float


def groups_of(config: TrainingConfig, network: Network, loss: nn.Module) -> list[ParameterGroup]:
    """The network's new layers, its pretrained ones, and what the loss itself learns."""
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    pretrained = set(network.pretrained_parameters())
    tuned = {name: each for name, each in trained.items() if each in pretrained}
    return [
        ParameterGroup({name: each for name, each in trained.items() if name not in tuned}, 1.0, config.weight_decay),
        ParameterGroup(tuned, config.pretrained_rate_share, config.weight_decay),
        ParameterGroup(dict(loss.named_parameters(prefix="loss")), 1.0, 0.0),
    ]


class Optimizer:
    """On torch's functional Adam: its optimiser classes import the compiler, which costs each worker seconds."""

    def __init__(self, config: TrainingConfig, groups: Sequence[ParameterGroup]) -> None:
        self._groups, self._decoupled = groups, config.optimizer == "adamw"
        self._parameters = {name: each for group in groups for name, each in group.parameters.items()}
        self._state: dict[str, Tensor] = {}
        for name, parameter in self._parameters.items():
            self._state[f"step.{name}"] = torch.zeros((), device=parameter.device)
            self._state |= {f"{moment}.{name}": torch.zeros_like(parameter) for moment in ("exp_avg", "exp_avg_sq")}

    def state(self) -> dict[str, Tensor]:
        return self._state

    def descend(self, loss: Tensor, learning_rate: Tensor) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        gradients = {name: each.grad for name, each in self._parameters.items() if each.grad is not None}
        self.apply(gradients, learning_rate)

    @torch.no_grad()
    def apply(self, gradients: Mapping[str, Tensor], learning_rate: Tensor) -> None:
        """One step, for the parameters that have a gradient."""
        for group in self._groups:
            if not (names := [name for name in group.parameters if name in gradients]):
                continue
            means, squares, steps = (
                [self._state[f"{kind}.{name}"] for name in names] for kind in ("exp_avg", "exp_avg_sq", "step")
            )
            adam(
                [group.parameters[name] for name in names],
                [gradients[name] for name in names],
                means,
                squares,
                [],
                steps,
                fused=True,
                capturable=learning_rate.is_cuda,
                decoupled_weight_decay=self._decoupled,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=learning_rate * group.rate_share,
                weight_decay=group.weight_decay,
                eps=1e-8,
                maximize=False,
            )
