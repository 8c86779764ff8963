"""wav2vec2, and HuBERT and WavLM, which are built like it: convolutions over the waveform, then a transformer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import transformers
from torch import Tensor, nn

from speaker_trainers.arrays import namespace
from speaker_trainers.features.encoders.encoder import Encoder, Layers, Stem, first_output, real_frames


class WaveformStem(Stem):
    """The strided convolutions, their projection, and the convolution that tells each frame its position."""

    def __init__(self, model: Any, *, normalizes_samples: bool) -> None:
        super().__init__()
        self.convolutions, self.projection = model.feature_extractor.conv_layers, model.feature_projection
        self.positions = model.encoder.pos_conv_embed
        self.norm = nn.Identity() if model.config.do_stable_layer_norm else model.encoder.layer_norm
        self.normalizes_samples = normalizes_samples

    def prepare(self, clip: np.ndarray) -> np.ndarray:
        xp = namespace(clip)
        return (clip - xp.mean(clip)) / xp.sqrt(xp.var(clip) + 1e-7) if self.normalizes_samples else clip

    def frames(self, samples: np.ndarray) -> np.ndarray:
        for layer in self.convolutions:
            samples = _after(layer.conv, samples)
        return samples

    def forward(self, packed: Tensor, samples: Tensor | None) -> Tensor:
        x, counts = packed[:, None], samples
        for layer in self.convolutions:
            if counts is not None:
                counts = _after(layer.conv, counts)
            if counts is not None and isinstance(getattr(layer, "layer_norm", None), nn.GroupNorm):
                x = layer.activation(_normalized_over_time(layer.conv(x), counts, layer.layer_norm))
            else:
                x = layer(x)
        x = first_output(self.projection(x.transpose(1, 2)))
        return self.norm(x + self._positions(x.transpose(1, 2), counts).transpose(1, 2))

    def _positions(self, x: Tensor, counts: Tensor | None) -> Tensor:
        """This convolution alone is padded, so it must find zeros past a clip's end."""
        module: Any = self.positions
        if getattr(module, "batch_norm", None) is not None:
            x = module.batch_norm(x)
        if counts is not None:
            x = x * real_frames(x, counts)
        return module.activation(module.padding(module.conv(x)))


def _after(convolution: Any, lengths: Any) -> Any:
    return (lengths - convolution.kernel_size[0]) // convolution.stride[0] + 1


def _normalized_over_time(x: Tensor, counts: Tensor, norm: Any) -> Tensor:
    """What the group norm, which has a group for each channel, gives for each clip without its padding."""
    shares = (real_frames(x, counts) / counts[:, None, None]).mT
    x = x - x @ shares
    return x * ((x.square() @ shares + norm.eps).rsqrt() * norm.weight[:, None]) + norm.bias[:, None]


class Wav2Vec2(Encoder):
    """wav2vec2 or HuBERT."""

    batch_seconds = 96
    _layers_class = Layers

    def _build(self, config: Any) -> Any:
        return transformers.MODEL_MAPPING[type(config)](config)

    def _stem(self, model: Any) -> Stem:
        return WaveformStem(model, normalizes_samples=self.files.normalizes_samples)

    def _layers(self, model: Any, first: int, last: int) -> Layers:
        ends_in_norm = last == self.files.depth and model.config.do_stable_layer_norm
        last_norm = model.encoder.layer_norm if ends_in_norm else nn.Identity()
        return self._layers_class(model.encoder.layers, first, last, last_norm)


class _RelativePositionLayers(Layers):
    """Only WavLM's first layer has a table of relative positions, and hands what it makes of it to the others."""

    def __init__(self, layers: Any, first: int, last: int, last_norm: nn.Module) -> None:
        if first:
            layers[first].attention.rel_attn_embed = layers[0].attention.rel_attn_embed
        super().__init__(layers, first, last, last_norm)

    def _run(self, x: Tensor, attended: Tensor | None) -> Iterator[Tensor]:
        bias = None
        for layer in self.layers.values():
            x, *_, bias = layer(x, attention_mask=attended, position_bias=bias)
            yield x


class WavLM(Wav2Vec2):
    """wav2vec2 with relative positions in its attention."""

    attention = "eager"
    _layers_class = _RelativePositionLayers
