"""Adam or AdamW, with its learning rates and all of its state in tensors that exist from the start."""

import torch
from torch import Tensor, nn

from speaker_trainers.config import TrainingConfig
from speaker_trainers.models.network import Network

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


class Optimizer:
    def __init__(self, config: TrainingConfig, network: Network, loss: nn.Module, device: torch.device) -> None:
        trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
        self._parameters = trained | dict(loss.named_parameters(prefix="loss"))
        pretrained = set(network.pretrained_parameters())
        groups = [
            ([each for each in trained.values() if each not in pretrained], 1.0, config.weight_decay),
            (
                [each for each in trained.values() if each in pretrained],
                config.pretrained_rate_share,
                config.weight_decay,
            ),
            (list(loss.parameters()), 1.0, 0.0),
        ]
        self._optimizer = _OPTIMIZERS[config.optimizer](
            [
                {"params": members, "lr": torch.zeros((), device=device), "share": share, "weight_decay": decay}
                for members, share, decay in groups
                if members
            ],
            fused=True,
            capturable=device.type == "cuda",
        )
        # Made now rather than by the first step, so that checkpoints and graphs find every tensor in place.
        for parameter in self._parameters.values():
            self._optimizer.state[parameter] = {
                "step": torch.zeros((), device=device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def state(self) -> dict[str, Tensor]:
        return {
            f"{moment}.{name}": tensor
            for name, parameter in self._parameters.items()
            for moment, tensor in self._optimizer.state[parameter].items()
        }

    def descend(self, loss: Tensor, learning_rate: Tensor) -> None:
        for group in self._optimizer.param_groups:
            torch.mul(learning_rate, group["share"], out=group["lr"])
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
