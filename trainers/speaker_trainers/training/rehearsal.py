"""Tries a user's own parts on made-up input, so that a mistake shows before a search starts and not in its trials."""

import numpy as np
import torch
from torch import Tensor

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.config import Extraction, TrialConfig
from speaker_trainers.errors import UserPartError
from speaker_trainers.features.extraction import extract
from speaker_trainers.models.network import Network
from speaker_trainers.models.user_backbone import UserBackbone, find_builder
from speaker_trainers.parts import blaming_user
from speaker_trainers.tasks.targets import Target

_RATE, _SECONDS = 16_000, 1.5
_CLIPS = 4
_ANY_TARGET = Target(mean=40, deviation=10, lowest=20, highest=60)
# Rounding differs with the size of a batch, by far less than this share of the largest output.
_TOLERANCE = 1e-3


class Rehearsal:
    """Runs configs' features and networks on the CPU. Each method raises `UserPartError` for a mistake."""

    def __init__(self, embedding_width: int = 0) -> None:
        """`embedding_width` is that of the corpus's precomputed embeddings, or 0 if it is not known."""
        self._embedding_width = embedding_width
        self._widths: dict[tuple[Extraction, ...], list[int]] = {}

    def try_features(self, config: TrialConfig) -> list[int]:
        """Returns the width of each cached feature."""
        if config.reads_embeddings:
            return [self._embedding_width]
        extractions = config.extractions()
        if extractions not in self._widths:
            self._widths[extractions] = [each.shape[1] for each in extract(_vowel(), extractions)]
        return self._widths[extractions]

    def try_backbone(self, config: TrialConfig) -> None:
        """The user's network must train, answer for each clip by itself, and answer the same once it is reloaded."""
        if config.reads_embeddings and not self._embedding_width:
            # It may be made for one width, so it cannot be built.
            find_builder(config.model.backbone, config.model.options)
            return
        widths, targets = self.try_features(config), dict.fromkeys(config.tasks, _ANY_TARGET)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            backbone = Network(config, targets, widths, pretrained=False).backbone
            x, mask = _batch(backbone)
            _require_gradients(backbone, x, mask)
            with torch.no_grad():
                outputs = backbone.eval()(x, mask)
                _require_independent_clips(backbone, x, mask, outputs)
                torch.manual_seed(1)
                _require_whole_state(backbone, UserBackbone(config, backbone.input_width), x, mask, outputs)


def _vowel() -> Audio:
    """A buzz at a speaking pitch, with a little noise."""
    seconds = np.arange(int(_SECONDS * _RATE)) / _RATE
    buzz = sum(np.sin(2 * np.pi * 140 * harmonic * seconds) / harmonic for harmonic in range(1, 30))
    noise = np.random.default_rng(0).normal(0, 0.003, len(seconds))
    return Audio((0.1 * buzz + noise).astype(np.float32), _RATE)


def _batch(backbone: UserBackbone) -> tuple[Tensor, Tensor]:
    """Random frames, of which every clip but the first has fewer than a window."""
    counts = torch.linspace(backbone.frames, max(1, backbone.frames // 3), _CLIPS).round()
    mask = (torch.arange(backbone.frames) < counts[:, None]).float()[:, :, None]
    return torch.randn(_CLIPS, backbone.frames, backbone.input_width), mask


def _require_gradients(backbone: UserBackbone, x: Tensor, mask: Tensor) -> None:
    outputs = backbone.train()(x, mask)
    if not outputs.isfinite().all():
        raise UserPartError(f"{backbone.place}: forward returns values that are not finite, for clips with padding")
    parameters = [each for each in backbone.parameters() if each.requires_grad]
    if parameters and not outputs.requires_grad:
        raise UserPartError(f"{backbone.place}: no gradient reaches the parameters; is the result detached?")
    if parameters:
        with blaming_user(f"{backbone.place}: in the backward pass"):
            outputs.backward(torch.randn_like(outputs))
        if not all(each.grad is None or each.grad.isfinite().all() for each in parameters):
            raise UserPartError(f"{backbone.place}: its gradients are not finite; is there a square root of 0?")


def _require_independent_clips(backbone: UserBackbone, x: Tensor, mask: Tensor, outputs: Tensor) -> None:
    if _differ(backbone(x, mask), outputs):
        raise UserPartError(f"{backbone.place}: forward gives other values each time, even when not self.training")
    if _differ(backbone(x[-1:], mask[-1:]), outputs[-1:]):
        raise UserPartError(
            f"{backbone.place}: a clip's result depends on the other clips of its batch. The clips are the first axis: "
            "is batch_first=True missing?"
        )


def _require_whole_state(backbone: UserBackbone, twin: UserBackbone, x: Tensor, mask: Tensor, outputs: Tensor) -> None:
    """`twin` is the same network, built with other random draws."""
    with blaming_user(f"{backbone.place}: when its weights are loaded"):
        twin.load_state_dict(backbone.state_dict())
    if _differ(twin.eval()(x, mask), outputs):
        raise UserPartError(
            f"{backbone.place}: it answers differently once it is saved and loaded. Keep what is random or learned in "
            "a parameter or a buffer, and layers in an nn.ModuleList instead of a list"
        )


def _differ(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() > _TOLERANCE * expected.abs().max())
