"""Derived features, backbone and one head per task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from speaker_trainers.config import ModelConfig, TrialConfig
from speaker_trainers.features.derived import EncoderOutputs, derived_features, pad_with_silence
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.models.backbones import Mlp, cnn, cnn2d, cnn_lstm, lstm
from speaker_trainers.models.heads import Heads, Readout
from speaker_trainers.models.imagenet import LAYOUTS, ImageNetwork
from speaker_trainers.models.layers import Dropout, LayerMix, Pooling, SpecAugment, Standardize
from speaker_trainers.models.moments import divisor, masked_moments
from speaker_trainers.models.user_backbone import UserBackbone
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


class SpeakerMoments(NamedTuple):
    """For each window, the mean and deviation of its speaker's features, as [windows, 1, width]."""

    mean: Tensor
    deviation: Tensor


class Network(nn.Module):
    """One trial's network, from windows of cached features to each task's outputs.

    `predict` is the whole way. Training calls its steps one by one: `prepare` and `apply_frozen_blocks` have nothing
    to learn, so it keeps what they give, and its losses read the heads that `forward` returns.
    """

    def __init__(
        self, config: TrialConfig, targets: Mapping[str, Target], cached_widths: Sequence[int], *, pretrained: bool
    ) -> None:
        """Unless `pretrained`, no weights are fetched, and the caller must load all of them."""
        super().__init__()
        self.config, features = config, config.features
        self.pads_with_silence = not config.length.mask_padding and not config.reads_statistics
        self.derived = derived_features(config, cached_widths)
        self.tuned = _tuned_layers(config, pretrained) if features.tuned_layers else None
        width = self.derived.width
        self.summary = Pooling(config.summary, width) if config.summary and not config.reads_statistics else None
        width = self.summary.width if self.summary else width
        self.standardize = Standardize(width)
        self.mix = None
        if isinstance(self.derived, EncoderOutputs) and features.layer_use == "mix":
            self.mix, width = LayerMix(self.derived.layers), width // self.derived.layers
        self.spec_augment = SpecAugment(config.augmentation)
        self.input_dropout = Dropout(config.model.input_dropout)
        self.backbone = _backbone(config, width)
        self.has_frozen_start = False
        if isinstance(self.backbone, ImageNetwork):
            self.has_frozen_start = bool(self.backbone.frozen_blocks) and self.tuned is None and self.mix is None
            if pretrained:
                self.backbone.load_pretrained()
        self.heads = Heads(config, targets, self.backbone.width)
        self.readout = Readout(config, targets)

    def predict(self, cached: Sequence[Tensor], mask: Tensor, speakers: SpeakerMoments | None) -> dict[str, Tensor]:
        """Per task, [windows, outputs]: class probabilities, or one column in the label's units."""
        x, mask = self.prepare(cached, mask, speakers)
        x, mask = self.apply_frozen_blocks(x, mask)
        return self.readout(self(x, mask, past_frozen_blocks=True))

    def prepare(self, cached: Sequence[Tensor], mask: Tensor, speakers: SpeakerMoments | None) -> tuple[Tensor, Tensor]:
        """Derives and normalises the features, and pools them over time if the backbone reads a summary."""
        x, mask = self.derive_features(cached, mask)
        normalize = self.config.features.normalize
        if speakers is not None:
            x = (x - speakers.mean) / speakers.deviation
        elif normalize in ("clip", "clip_mean"):
            mean, variance = masked_moments(x, mask)
            x = (x - mean) / divisor(variance) if normalize == "clip" else x - mean
        if self.tuned is not None:
            # The tuned layers need the frames, so pooling waits for them.
            return x, mask
        return self._pool(x, mask)

    def derive_features(self, cached: Sequence[Tensor], mask: Tensor) -> tuple[Tensor, Tensor]:
        """The cheap part of the features, such as MFCCs from cached Mel bins, as [windows, frames, width]."""
        if self.pads_with_silence:
            cached, mask = pad_with_silence(self.config, cached, mask), torch.ones_like(mask)
        return self.derived(cached, mask), mask

    def unstandardized(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """What `standardize` is given: the prepared features, after any tuned layers."""
        return (x, mask) if self.tuned is None else self._pool(self.tuned(x, mask), mask)

    def apply_frozen_blocks(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Runs the frozen blocks that come before anything is learned. Their output is large, so it is float16."""
        if not self.has_frozen_start:
            return x, mask
        return self.backbone.start(*self._backbone_input(x, mask)).clamp(-_LARGEST_HALF, _LARGEST_HALF).half(), mask

    def forward(self, x: Tensor, mask: Tensor, *, past_frozen_blocks: bool = False) -> dict[str, Tensor]:
        """Each task's head, for prepared features."""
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
        """The state that training can change, live: not frozen parameters, nor the buffers of a wholly frozen layer.

        All buffers of a user's network count, since its frozen batch norm still updates its statistics.
        """
        frozen: set[str] = set()
        users_layers = set(self.backbone.modules()) if isinstance(self.backbone, UserBackbone) else set()
        for prefix, module in self.named_modules():
            own = dict(module.named_parameters(prefix, recurse=False))
            frozen.update(name for name, parameter in own.items() if not parameter.requires_grad)
            if own and frozen.issuperset(own) and module not in users_layers:
                frozen.update(name for name, _ in module.named_buffers(prefix, recurse=False))
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen}

    def _pool(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """A summary is a sequence of one frame."""
        return (x, mask) if self.summary is None else (self.summary(x, mask)[:, None], mask[:, :1])

    def _backbone_input(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        x, mask = self.unstandardized(x, mask)
        x = self.standardize(x)
        return self.input_dropout(self.spec_augment(self.mix(x) if self.mix else x, mask)), mask


def _backbone(config: TrialConfig, width: int) -> Any:
    if config.model.is_users:
        return UserBackbone(config, width)
    return BACKBONES[config.model.backbone](config.model, width)


def _tuned_layers(config: TrialConfig, pretrained: bool) -> nn.Module:
    from speaker_trainers.features.encoders import open_encoder  # Importing transformers takes seconds.

    files = EncoderFiles(config.features.encoder)
    (cached,) = files.cached_layers(config.extractions()[0])
    last = min(config.features.layer_within_depth, files.depth)
    return open_encoder(files).tail(cached, last, pretrained=pretrained)
