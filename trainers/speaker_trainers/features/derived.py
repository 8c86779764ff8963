"""The cheap part of features, derived on the device from what is cached.

Each module maps the cached [clips, frames, width] and a mask to float32. Frames outside the mask hold anything finite.
"""

from collections.abc import Sequence

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from speaker_trainers.config import FeatureConfig, TrialConfig
from speaker_trainers.config.feature_kinds import LayeredEncoder
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.spectral import decibels

_DELTA_REACH = 4
_IN_DECIBELS = ("spectrogram", "mel")


class Mfcc(nn.Module):
    """MFCCs and their deltas, from cached log-Mel bins."""

    dct: Tensor
    derivatives: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.deltas = config.deltas
        self.width = config.mfcc_count * (1 + config.deltas)
        dct = scipy.fft.dct(np.eye(config.mel_bins), norm="ortho")[:, : config.mfcc_count]
        self.register_buffer("dct", torch.tensor(dct, dtype=torch.float32), persistent=False)
        # The first and second derivative of the parabola fitted to the frames around each one, as in librosa.
        fit = np.linalg.pinv(np.vander(np.arange(-_DELTA_REACH, _DELTA_REACH + 1), 3, increasing=True))
        derivatives = np.stack([fit[1], 2 * fit[2]], axis=1)[:, : config.deltas]
        self.register_buffer("derivatives", torch.tensor(derivatives, dtype=torch.float32), persistent=False)

    def forward(self, mel: Tensor, mask: Tensor) -> Tensor:
        mfcc = mel @ self.dct
        if not self.deltas:
            return mfcc
        frames = torch.arange(-_DELTA_REACH, mel.shape[1] + _DELTA_REACH, device=mel.device).clamp(min=0)
        nearest = torch.minimum(frames[:, None], mask.sum(dim=1, keepdim=True).long() - 1)
        extended = mfcc.gather(1, nearest.expand(-1, -1, mfcc.shape[2]))
        deltas = extended.unfold(1, 2 * _DELTA_REACH + 1, 1) @ self.derivatives
        return torch.cat([mfcc, *deltas.unbind(dim=3)], dim=2)


class JoinedParts(nn.Module):
    """The features that a config joins with `+`, side by side in each frame. An embedding is one such part."""

    def __init__(self, config: FeatureConfig, cached_widths: Sequence[int]) -> None:
        super().__init__()
        self.parts, self.kinds = config.parts, config.cached_kinds()
        widths = dict(zip(self.kinds, cached_widths, strict=True))
        if "mfcc" in self.parts:
            self.mfcc = Mfcc(config)
            widths["mfcc"] = self.mfcc.width
        self.width = sum(widths[part] for part in self.parts)

    def forward(self, cached: Sequence[Tensor], mask: Tensor) -> Tensor:
        features = {kind: frames.float() for kind, frames in zip(self.kinds, cached, strict=True)}
        parts = [self.mfcc(features["mel"], mask) if part == "mfcc" else features[part] for part in self.parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=2)


class EncoderOutputs(nn.Module):
    """Takes the layers, and of statistics the moments, that are asked for."""

    def __init__(self, config: TrialConfig, cached_width: int) -> None:
        super().__init__()
        features = config.features
        cached = len(EncoderFiles(features.encoder).cached_layers(config.extractions()[0]))
        one, moments = features.layer_use == "one", 2 if config.reads_statistics else 1
        first = min(features.layer if one else features.first_layer, cached - 1)
        last = min(features.last_layer or cached, cached - 1)
        self.layers = 1 if one else last + 1 - first
        self.layout = (cached, moments, cached_width // cached // moments)
        self.chosen = (slice(first, first + self.layers), slice(1 if config.summary == "mean" else moments))
        self.width = torch.empty(self.layout)[self.chosen].numel()

    def forward(self, cached: Sequence[Tensor], mask: Tensor) -> Tensor:
        return cached[0].unflatten(2, self.layout)[:, :, *self.chosen].flatten(2).float()


def derived_features(config: TrialConfig, cached_widths: Sequence[int]) -> EncoderOutputs | JoinedParts:
    if isinstance(config.features.source, LayeredEncoder):
        return EncoderOutputs(config, cached_widths[0])
    return JoinedParts(config.features, cached_widths)


def pad_with_silence(config: TrialConfig, cached: Sequence[Tensor], mask: Tensor) -> list[Tensor]:
    """Fills the window with what digital silence gives; an encoder's frames with zeros."""
    padded = []
    for extraction, frames in zip(config.extractions(), cached, strict=True):
        silence = float(decibels(np.zeros(()))) if extraction.kind in _IN_DECIBELS else 0.0
        frames = frames.masked_fill(mask == 0, silence)
        if config.length.pad == "left":
            rolled = torch.arange(mask.shape[1], device=mask.device)[:, None] + mask.sum(dim=1, keepdim=True).long()
            frames = frames.gather(1, (rolled % mask.shape[1]).expand_as(frames))
        padded.append(frames)
    return padded
