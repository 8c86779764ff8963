"""The cheap part of features, derived on the device from what is cached."""

from collections.abc import Sequence

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from speaker_trainers.config import FeatureConfig


class FrontEnd(nn.Module):
    dct: Tensor

    def __init__(self, config: FeatureConfig, cached_widths: Sequence[int]) -> None:
        super().__init__()
        self.cepstral = config.kind == "mfcc"
        self.width = config.mfcc_count if self.cepstral else sum(cached_widths)
        dct = scipy.fft.dct(np.eye(config.mel_bins), norm="ortho")[:, : config.mfcc_count]
        self.register_buffer("dct", torch.tensor(dct, dtype=torch.float32), persistent=False)

    def forward(self, cached: Sequence[Tensor], mask: Tensor) -> Tensor:
        """[clips, frames, width] in float32. Frames outside `mask` hold anything finite."""
        (mel,) = cached
        return mel.float() @ self.dct if self.cepstral else mel.float()
