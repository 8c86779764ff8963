"""What every family of speech encoders provides, and what they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable

Module = TypeVar("Module", bound=nn.Module)


class Stem(nn.Module, ABC):
    """From a batch of waveforms to the input of the first transformer layer.

    A clip's frames do not depend on the other clips, nor on how far the batch is padded.
    """

    @abstractmethod
    def prepare(self, clip: np.ndarray) -> np.ndarray:
        """What must be done to a clip before it is padded. Export runs it too: see `speaker_trainers.arrays`."""

    def pack(self, clips: Sequence[np.ndarray], samples: int) -> np.ndarray:
        """The clips as one float32 array, padded as if each had this many samples."""
        return np.stack([np.pad(self.prepare(clip), (0, samples - len(clip))) for clip in clips], dtype=np.float32)

    @abstractmethod
    def frames(self, samples: np.ndarray) -> np.ndarray:
        """How many frames come of clips of these lengths."""

    @abstractmethod
    def forward(self, packed: Tensor, samples: Tensor | None) -> Tensor:
        """[clips, frames, width]. `samples` are the clips' own lengths, or None where nothing is padded."""


class Layers(nn.Module):
    """A span of transformer layers. Their own dropout stays off, because it cannot draw from a trial's generator."""

    def __init__(self, layers: Sequence[nn.Module], first: int, last: int, last_norm: nn.Module) -> None:
        """Those after `first` up to `last`, counted from 1."""
        super().__init__()
        self.layers = nn.ModuleDict({str(index + 1): layers[index] for index in range(first, last)})
        self.last_norm = last_norm
        self.eval()

    def train(self, mode: bool = True) -> "Layers":
        return super().train(False)

    def outputs(self, x: Tensor, mask: Tensor | None = None) -> Iterator[Tensor]:
        """Layer by layer, each computed only when it is asked for. `mask` is [clips, frames, 1]."""
        attended = None if mask is None else mask[:, :, 0] > 0
        for number, output in enumerate(self._run(x, attended), 1):
            yield self.last_norm(output) if number == len(self.layers) else output

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        *_, last = self.outputs(x, mask)
        return last

    def _run(self, x: Tensor, attended: Tensor | None) -> Iterator[Tensor]:
        for layer in self.layers.values():
            x = first_output(layer(x, attention_mask=None if attended is None else attended[:, None, None]))
            yield x


class Encoder(ABC):
    """One family of speech encoders: builds the parts of a model from its files.

    Whatever the files lack stays on torch's meta device and is refused, so nothing can start from random weights.
    """

    # The audio in one batch on a GPU, chosen so that a large model needs a few gigabytes.
    batch_seconds: ClassVar[int]
    attention: ClassVar[str] = "sdpa"

    def __init__(self, files: EncoderFiles) -> None:
        self.files = files

    def frozen(self) -> tuple[Stem, Layers]:
        """With the layers that the folder holds: a stored model's has only those that it needs."""
        model = self._model(self.files.held_layers)
        return self._whole(self._stem(model).eval()), self._whole(self._layers(model, 0, self.files.held_layers))

    def tail(self, first: int, last: int, *, pretrained: bool) -> Layers:
        """The layers after `first` up to `last`, for tuning. Unless `pretrained`, they have no weights yet."""
        if pretrained:
            return self._whole(self._layers(self._model(last), first, last))
        return self._layers(self._model(None), first, last).to_empty(device="cpu")

    @abstractmethod
    def _build(self, config: Any) -> Any:
        """The model of the transformers library."""

    @abstractmethod
    def _stem(self, model: Any) -> Stem: ...

    @abstractmethod
    def _layers(self, model: Any, first: int, last: int) -> Layers: ...

    def _model(self, deepest: int | None) -> Any:
        settings = {**self.files.config, "attn_implementation": self.attention}
        config = transformers.CONFIG_MAPPING[self.files.model_type].from_dict(settings)
        with torch.device("meta"):
            model = self._build(config)
        if deepest is not None:
            stored = self.files.tensors(deepest, "pt")
            weights = {name: tensor.to(torch.float32, copy=True) for name, tensor in stored.items()}
            model.load_state_dict(weights, strict=False, assign=True)
        return model

    def _whole(self, module: Module) -> Module:
        for name, parameter in module.named_parameters():
            if parameter.is_meta:
                raise WeightsUnavailable(f"the encoder in {self.files.folder} lacks the weights of {name}")
        return module


def real_frames(x: Tensor, counts: Tensor) -> Tensor:
    """For x of [clips, channels, frames]: a mask of [clips, 1, frames] that is true on each clip's first `counts`."""
    return torch.arange(x.shape[2], device=x.device) < counts[:, None, None]


def first_output(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Which modules return tuples differs between families and releases."""
    return output[0] if isinstance(output, tuple) else output
