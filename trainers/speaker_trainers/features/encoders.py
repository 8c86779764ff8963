"""Whisper, wav2vec2, WavLM and HuBERT, taken apart so that any span of their layers runs on any length."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.config.features import ENCODER_RATE
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable

Module = TypeVar("Module", bound=nn.Module)


class WhisperStem(nn.Module):
    def __init__(self, model: Any, files: EncoderFiles) -> None:
        super().__init__()
        self.first, self.second, self.positions = model.conv1, model.conv2, model.embed_positions
        self.log_mel = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)

    def inputs(self, samples: np.ndarray) -> Tensor:
        return self.log_mel(samples, sampling_rate=ENCODER_RATE, padding="longest", return_tensors="pt").input_features

    def forward(self, x: Tensor) -> Tensor:
        x = functional.gelu(self.second(functional.gelu(self.first(x)))).transpose(1, 2).contiguous()
        # Slicing the positions spares padding every clip to 30 s.
        return x + self.positions.weight[: x.shape[1]]


class WaveformStem(nn.Module):
    def __init__(self, model: Any, files: EncoderFiles) -> None:
        super().__init__()
        self.convolutions, self.projection = model.feature_extractor, model.feature_projection
        self.positions = model.encoder.pos_conv_embed
        self.norm = nn.Identity() if model.config.do_stable_layer_norm else model.encoder.layer_norm
        self.normalizes_samples = files.normalizes_samples

    def inputs(self, samples: np.ndarray) -> Tensor:
        if self.normalizes_samples:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        return torch.tensor(samples)[None]

    def forward(self, x: Tensor) -> Tensor:
        x = _first(self.projection(self.convolutions(x).transpose(1, 2)))
        return self.norm(x + self.positions(x))


class Layers(nn.Module):
    """The transformer layers after `first` up to `last`. Their own dropout stays off: it has no trial's generator."""

    def __init__(self, model: Any, files: EncoderFiles, first: int, last: int) -> None:
        super().__init__()
        whisper = files.family == "whisper"
        encoder = model if whisper else model.encoder
        self.layers = nn.ModuleDict({str(index + 1): encoder.layers[index] for index in range(first, last)})
        ends_in_norm = last == files.depth and (whisper or model.config.do_stable_layer_norm)
        self.last_norm = encoder.layer_norm if ends_in_norm else nn.Identity()
        self.has_relative_positions = files.family == "wavlm"
        if self.has_relative_positions and first:
            # Only WavLM's first layer has this table, and hands what it makes of it to the others.
            encoder.layers[first].attention.rel_attn_embed = encoder.layers[0].attention.rel_attn_embed
        self.eval()

    def train(self, mode: bool = True) -> "Layers":
        return super().train(False)

    def outputs(self, x: Tensor, mask: Tensor | None = None) -> Iterator[Tensor]:
        """Layer by layer, each computed only when it is asked for."""
        attended = None if mask is None else mask[:, :, 0] > 0
        bias = None
        for number, layer in enumerate(self.layers.values(), 1):
            if self.has_relative_positions:
                x, *_, bias = layer(x, attention_mask=attended, position_bias=bias)
            else:
                x = _first(layer(x, attention_mask=None if attended is None else attended[:, None, None]))
            yield self.last_norm(x) if number == len(self.layers) else x

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        *_, last = self.outputs(x, mask)
        return last


def load_encoder(files: EncoderFiles) -> tuple[WhisperStem | WaveformStem, Layers]:
    """With the layers that the folder holds: a stored model's has only those that it needs."""
    model = _skeleton(files, files.held_layers)
    stem = (WhisperStem if files.family == "whisper" else WaveformStem)(model, files)
    return _whole(stem.eval(), files), _whole(Layers(model, files, 0, files.held_layers), files)


def load_layers(files: EncoderFiles, first: int, last: int, *, pretrained: bool) -> Layers:
    """Unless `pretrained`, their weights are yet to be filled in."""
    layers = Layers(_skeleton(files, last if pretrained else None), files, first, last)
    return _whole(layers, files) if pretrained else layers.to_empty(device="cpu")


def _whole(module: Module, files: EncoderFiles) -> Module:
    for name, parameter in module.named_parameters():
        if parameter.is_meta:
            raise WeightsUnavailable(f"the encoder in {files.folder} lacks the weights of {name}")
    return module


def _skeleton(files: EncoderFiles, deepest: int | None) -> Any:
    """Whatever is not read from the file stays on the meta device, so nothing can start from random weights."""
    config = transformers.CONFIG_MAPPING[files.family].from_dict(files.config)
    config._attn_implementation = "eager" if files.family == "wavlm" else "sdpa"
    with torch.device("meta"):
        if files.family == "whisper":
            from transformers.models.whisper.modeling_whisper import WhisperEncoder

            model = WhisperEncoder(config)
        else:
            model = transformers.MODEL_MAPPING[type(config)](config)
    if deepest is not None:
        weights = {name: tensor.to(torch.float32, copy=True) for name, tensor in files.tensors(deepest, "pt").items()}
        model.load_state_dict(weights, strict=False, assign=True)
    return model


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Which modules return tuples differs between families and releases."""
    return output[0] if isinstance(output, tuple) else output
