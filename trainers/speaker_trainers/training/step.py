"""One optimiser step. It reads its batch and learning rate from device memory, so a graph can replay it."""

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.models.layers import Dropout
from speaker_trainers.tasks.losses import total_loss
from speaker_trainers.training.inputs import Inputs
from speaker_trainers.training.job import Fold

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


class Step:
    def __init__(self, inputs: Inputs, fold: Fold, *, bfloat16: bool) -> None:
        self.inputs, self.targets, self.bfloat16 = inputs, fold.targets, bfloat16
        self.config, self.network, device = inputs.config, inputs.network, inputs.device
        training = self.config.training
        self.batch_size = min(training.batch_size, len(fold.train))
        self.steps_per_epoch = -(-len(fold.train) // self.batch_size)
        self.labels = {
            task: torch.tensor(fold.labels[task], dtype=torch.float32, device=device) for task in self.config.tasks
        }
        self.batches = torch.zeros((self.steps_per_epoch, 3, self.batch_size), dtype=torch.int64, device=device)
        self.learning_rates = torch.zeros(self.steps_per_epoch, device=device)
        self.cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self.loss_sum = torch.zeros((), device=device)

        self.random = torch.Generator(device)
        for module in self.network.modules():
            if isinstance(module, Dropout):
                module.generator = self.random

        self.parameters = {name: each for name, each in self.network.named_parameters() if each.requires_grad}
        self.learning_rate = torch.zeros((), device=device)
        self.optimizer = _OPTIMIZERS[training.optimizer](
            self.parameters.values(),
            lr=self.learning_rate,
            weight_decay=training.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        # Made now rather than by the first step, so that checkpoints and graphs find every tensor in place.
        for parameter in self.parameters.values():
            self.optimizer.state[parameter] = {
                "step": torch.zeros((), device=device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a step changes, live."""
        state = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        for name, parameter in self.parameters.items():
            state |= {f"{moment}.{name}": tensor for moment, tensor in self.optimizer.state[parameter].items()}
        return {**state, "cursor": self.cursor, "loss_sum": self.loss_sum}

    def plan_epoch(self, rows: np.ndarray, learning_rates: np.ndarray, random: np.random.Generator) -> None:
        # The last batch is filled up with rows from the first, so that all have one shape.
        order = np.resize(random.permutation(rows), self.steps_per_epoch * self.batch_size)
        windows = self.inputs.windows(order, random).reshape(3, self.steps_per_epoch, self.batch_size)
        self.batches.copy_(torch.from_numpy(windows).transpose(0, 1))
        self.learning_rates.copy_(torch.from_numpy(learning_rates))
        self.cursor.zero_()
        self.loss_sum.zero_()
        self.network.train()

    def __call__(self) -> None:
        batch = self.batches.index_select(0, self.cursor)[0]
        self.learning_rate.copy_(self.learning_rates.index_select(0, self.cursor)[0])
        x, mask = self.inputs(batch)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False):
            outputs = self.network(x, mask)
        labels = {task: labels[batch[0]] for task, labels in self.labels.items()}
        loss = total_loss(self.config.tasks, self.targets, outputs, labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.loss_sum += loss.detach()
        self.cursor += 1
