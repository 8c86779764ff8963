"""Front end, backbone and one head per task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speaker_trainers.config import ModelConfig, TrialConfig
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.front_end import EncoderOutputs, SpectralParts
from speaker_trainers.models.cnn import cnn
from speaker_trainers.models.cnn2d import cnn2d
from speaker_trainers.models.heads import Heads
from speaker_trainers.models.imagenet import LAYOUTS, ImageNetwork
from speaker_trainers.models.layers import Dropout, LayerMix, Standardize
from speaker_trainers.models.lstm import cnn_lstm, lstm
from speaker_trainers.models.mlp import Mlp
from speaker_trainers.models.pooling import Pooling
from speaker_trainers.models.spec_augment import SpecAugment
from speaker_trainers.tasks.targets import Target

# Each makes a module that maps (sequence, mask) to [clips, module.width].
BACKBONES: dict[str, Callable[[ModelConfig, int], Any]] = {
    "mlp": Mlp,
    "cnn": cnn,
    "cnn2d": cnn2d,
    "lstm": lstm,
    "cnn_lstm": cnn_lstm,
    **dict.fromkeys(LAYOUTS, ImageNetwork),
}
_LARGEST_HALF = torch.finfo(torch.float16).max


class Network(nn.Module):
    """One trial's model, from cached features to each task's outputs.

    Features pass `front_end`, `summarise`, `apply_frozen_blocks` and `forward`. Only the last has anything to learn,
    so training can keep what the others give.
    """

    def __init__(
        self, config: TrialConfig, targets: Mapping[str, Target], cached_widths: Sequence[int], *, pretrained: bool
    ) -> None:
        """Unless `pretrained`, no weights are fetched, and the caller must load all of them."""
        super().__init__()
        features = config.features
        self.front_end = (
            EncoderOutputs(config, cached_widths[0])
            if features.kind == "encoder"
            else SpectralParts(features, cached_widths)
        )
        self.tuned = _tuned_layers(config, pretrained) if features.tuned_layers else None
        width = self.front_end.width
        self.summary = Pooling(config.summary, width) if config.summary and not config.reads_statistics else None
        width = self.summary.width if self.summary else width
        self.standardize = Standardize(width)
        self.mix = None
        if isinstance(self.front_end, EncoderOutputs) and features.layer_use == "mix":
            self.mix, width = LayerMix(self.front_end.layers), width // self.front_end.layers
        self.spec_augment = SpecAugment(config.augmentation)
        self.input_dropout = Dropout(config.model.input_dropout)
        self.backbone = BACKBONES[config.model.backbone](config.model, width)
        self.has_frozen_start = False
        if isinstance(self.backbone, ImageNetwork):
            self.has_frozen_start = bool(self.backbone.frozen_blocks) and self.tuned is None and self.mix is None
            if pretrained:
                self.backbone.load_pretrained()
        self.heads = Heads(config, targets, self.backbone.width)

    def summarise(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Pools now, if no tuned layer needs the frames first. A summary is a sequence of one frame."""
        return self._pool(x, mask) if self.tuned is None else (x, mask)

    def unstandardized(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return (x, mask) if self.tuned is None else self._pool(self.tuned(x, mask), mask)

    def apply_frozen_blocks(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Runs the frozen blocks that come before anything is learned. Their output is large, so it is halved."""
        if not self.has_frozen_start:
            return x, mask
        return self.backbone.start(*self._backbone_input(x, mask)).clamp(-_LARGEST_HALF, _LARGEST_HALF).half(), mask

    def forward(self, x: Tensor, mask: Tensor, *, past_frozen_blocks: bool = False) -> dict[str, Tensor]:
        if past_frozen_blocks and self.has_frozen_start:
            return self.heads(self.backbone.finish(x.float(), mask))
        return self.heads(self.embed(x, mask))

    def embed(self, x: Tensor, mask: Tensor) -> Tensor:
        """What the heads read."""
        return self.backbone(*self._backbone_input(x, mask))

    def pretrained_parameters(self) -> list[nn.Parameter]:
        blocks = self.backbone.blocks if isinstance(self.backbone, ImageNetwork) else None
        return [each for part in (self.tuned, blocks) if part is not None for each in part.parameters()]

    def trained_state(self) -> dict[str, Tensor]:
        """The state that training can change, live: not frozen parameters, nor the buffers of a wholly frozen layer."""
        frozen: set[str] = set()
        for prefix, module in self.named_modules():
            own = dict(module.named_parameters(prefix, recurse=False))
            frozen.update(name for name, parameter in own.items() if not parameter.requires_grad)
            if own and frozen.issuperset(own):
                frozen.update(name for name, _ in module.named_buffers(prefix, recurse=False))
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}

    def _pool(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return (x, mask) if self.summary is None else (self.summary(x, mask)[:, None], mask[:, :1])

    def _backbone_input(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        x, mask = self.unstandardized(x, mask)
        x = self.standardize(x)
        return self.input_dropout(self.spec_augment(self.mix(x) if self.mix else x, mask)), mask


def _tuned_layers(config: TrialConfig, pretrained: bool) -> nn.Module:
    from speaker_trainers.features.encoders import open_encoder  # Importing transformers takes seconds.

    files = EncoderFiles(config.features.encoder)
    (cached,) = files.cached_layers(config.extractions()[0])
    last = min(config.features.layer_within_depth, files.depth)
    return open_encoder(files).tail(cached, last, pretrained=pretrained)
