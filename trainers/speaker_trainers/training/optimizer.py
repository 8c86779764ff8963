"""Adam or AdamW, with its learning rates and all of its state in tensors that exist from the start."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from speaker_trainers.config import TrainingConfig
from speaker_trainers.models.network import Network


class Optimizer:
    """On torch's functional Adam: its optimiser classes import the compiler, which costs each worker seconds."""

    def __init__(self, config: TrainingConfig, network: Network, loss: nn.Module, device: torch.device) -> None:
        trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
        of_loss, pretrained = dict(loss.named_parameters(prefix="loss")), set(network.pretrained_parameters())
        self._parameters, self._decoupled = trained | of_loss, config.optimizer == "adamw"
        tuned = [name for name, each in trained.items() if each in pretrained]
        # Each is its parameters' names, their share of the learning rate, and their weight decay.
        self._groups = [
            ([name for name in trained if name not in tuned], 1.0, config.weight_decay),
            (tuned, config.pretrained_rate_share, config.weight_decay),
            (list(of_loss), 1.0, 0.0),
        ]
        self._state: dict[str, Tensor] = {}
        for name, parameter in self._parameters.items():
            self._state[f"step.{name}"] = torch.zeros((), device=device)
            self._state |= {f"{moment}.{name}": torch.zeros_like(parameter) for moment in ("exp_avg", "exp_avg_sq")}

    def state(self) -> dict[str, Tensor]:
        return self._state

    def descend(self, loss: Tensor, learning_rate: Tensor) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        for names, share, decay in self._groups:
            gradients = {name: grad for name in names if (grad := self._parameters[name].grad) is not None}
            if not gradients:
                continue
            means, squares, steps = (
                [self._state[f"{kind}.{name}"] for name in gradients] for kind in ("exp_avg", "exp_avg_sq", "step")
            )
            with torch.no_grad():
                adam(
                    [self._parameters[name] for name in gradients],
                    list(gradients.values()),
                    means,
                    squares,
                    [],
                    steps,
                    fused=True,
                    capturable=loss.is_cuda,
                    decoupled_weight_decay=self._decoupled,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.999,
                    lr=learning_rate * share,
                    weight_decay=decay,
                    eps=1e-8,
                    maximize=False,
                )
