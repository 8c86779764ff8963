"""Whisper's encoder, without padding every clip to 30 seconds."""

from typing import Any

import numpy as np
import torch
import torchaudio
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from speaker_trainers.arrays import namespace
from speaker_trainers.config.extraction import ENCODER_RATE
from speaker_trainers.features.encoders.encoder import Encoder, Layers, Stem, real_frames

_WINDOW, _HOP = 400, 160
# In powers of ten below a clip's loudest bin.
_DYNAMIC_RANGE = 8.0


class WhisperStem(Stem):
    """Whisper's log-Mel spectrogram, made on the device, then its two convolutions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.first, self.second, self.positions = model.conv1, model.conv2, model.embed_positions
        self.mel = torchaudio.transforms.MelSpectrogram(
            ENCODER_RATE,
            n_fft=_WINDOW,
            hop_length=_HOP,
            n_mels=model.config.num_mel_bins,
            center=False,
            norm="slaney",
            mel_scale="slaney",
        )

    def prepare(self, clip: np.ndarray) -> np.ndarray:
        # It is mirrored at its own ends, as a centred transform of it alone would do.
        xp, half = namespace(clip), _WINDOW // 2
        return xp.concat([xp.flip(clip[1 : half + 1]), clip, xp.flip(clip[-half - 1 : -1])])

    def frames(self, samples: np.ndarray) -> np.ndarray:
        return (samples // _HOP + 1) // 2

    def forward(self, packed: Tensor, samples: Tensor | None) -> Tensor:
        with torch.autocast(packed.device.type, enabled=False):
            x = self.mel(packed)[:, :, :-1].clamp(min=1e-10).log10()
        if samples is None:
            x = functional.gelu(self.first(_scaled(x)))
        else:
            # Each convolution must find zeros past a clip's end, as its own padding would give it.
            is_real = real_frames(x, samples // _HOP)
            x = _scaled(x.masked_fill(~is_real, -torch.inf)) * is_real
            x = functional.gelu(self.first(x)) * is_real
        x = functional.gelu(self.second(x)).transpose(1, 2).contiguous()
        return x + self.positions.weight[: x.shape[1]]


def _scaled(log_mel: Tensor) -> Tensor:
    floor = log_mel.amax(dim=(1, 2), keepdim=True) - _DYNAMIC_RANGE
    return (torch.maximum(log_mel, floor) + 4) / 4


class Whisper(Encoder):
    """The encoder half of any Whisper model."""

    batch_seconds = 480

    def _build(self, config: Any) -> Any:
        return WhisperEncoder(config)

    def _stem(self, model: Any) -> Stem:
        return WhisperStem(model)

    def _layers(self, model: Any, first: int, last: int) -> Layers:
        return Layers(model.layers, first, last, model.layer_norm if last == self.files.depth else nn.Identity())
