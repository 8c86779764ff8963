"""A trial between two epochs, as bytes."""

import json
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from speaker_trainers.training.job import Epoch


@dataclass(frozen=True)
class Checkpoint:
    """All that a trial needs to go on exactly as if it had not stopped."""

    curve: list[Epoch]
    state: dict[str, Tensor]
    best_weights: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        tensors = {"curve": torch.frombuffer(bytearray(json.dumps(self.curve).encode()), dtype=torch.uint8)}
        for group, members in (("state", self.state), ("best", self.best_weights)):
            tensors |= {f"{group}/{name}": tensor for name, tensor in members.items()}
        return serialize(tensors)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        tensors = safetensors.torch.load(content)
        state, best = (
            {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            for prefix in ("state/", "best/")
        )
        return cls(json.loads(tensors["curve"].numpy().tobytes()), state, best)


def serialize(tensors: dict[str, Tensor]) -> bytes:
    # Copied, because safetensors refuses the views of one buffer that cuDNN makes of an LSTM's weights.
    return safetensors.torch.save({name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()})
