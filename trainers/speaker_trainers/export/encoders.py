"""A frozen encoder in the graph: once, inside a loop over the windows of every waveform that it reads."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import cast

import ndonnx as xp
import numpy as np
import torch
import torchaudio
from torch import Tensor, nn
from torch.nn import functional

from speaker_trainers.arrays import as_float, length
from speaker_trainers.audio.made_up import made_up_voice
from speaker_trainers.config import AudioConfig, Extraction
from speaker_trainers.config.extraction import ENCODER_RATE, ENCODER_STATISTICS
from speaker_trainers.export.graph import Symbolic, call, for_each, trace
from speaker_trainers.export.shrinking import (
    EXACT_WEIGHTS,
    ConvolutionAsProduct,
    balance_products,
    halve_weights,
    quantize_products,
)
from speaker_trainers.export.signals import at_least
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import LONGEST_WINDOW, SHORTEST_WINDOW, WINDOWS_FOR_STATISTICS
from speaker_trainers.features.encoders import open_encoder
from speaker_trainers.features.encoders.encoder import Layers, Stem
from speaker_trainers.features.encoders.whisper import WhisperStem
from speaker_trainers.features.encoding import clip_statistics, kept_outputs


def encoder_features(
    files: EncoderFiles, extractions: Sequence[Extraction], waveforms: Mapping[AudioConfig, Symbolic], *, int8: bool
) -> dict[Extraction, Symbolic]:
    """What `encode` gives for these extractions, which all name the encoder that `files` hold."""
    stem, layers = open_encoder(files).frozen()
    first = _FirstLayerInput(stem)
    later = _KeptOutputs(layers, {each: files.cached_layers(each) for each in extractions})
    # Which of an encoder's channels are large hardly depends on the sound.
    sound = made_up_voice(4, ENCODER_RATE)
    example = torch.from_numpy(stem.pack([sound], len(sound)))
    with torch.no_grad():
        frames = first(example)
        shapes = [each.shape[1:] for each in later(frames)]
    # Of the convolutions, only this one was found to cost much time and to tolerate 8 bits.
    shrinks_stem = int8 and isinstance(stem, WhisperStem)
    if shrinks_stem:
        stem.second = ConvolutionAsProduct(cast(nn.Conv1d, stem.second))
        balance_products(first, example)
    if int8:
        balance_products(later, frames)
    name = f"the encoder {extractions[0].encoder}"
    first_graph, later_graph = trace(name, first, [example], 1), trace(name, later, [frames], 1)
    if shrinks_stem:
        first_graph = quantize_products(first_graph)
    if int8:
        first_graph, later_graph = halve_weights(first_graph), quantize_products(later_graph)

    front_ends = list(dict.fromkeys(each.audio for each in extractions))
    clips = [at_least(waveforms[each], SHORTEST_WINDOW) for each in front_ends]
    windows = _Windows(clips, every=any(each.frames_per_second for each in extractions))

    def run_window(number: Symbolic) -> list[Symbolic]:
        (x,) = call(first_graph, stem.prepare(windows.samples_of(number))[None, :])
        owner_of_frames = xp.ones_like(x[0, :, 0]) * xp.astype(windows.owners[number], xp.float32)
        return [owner_of_frames, *call(later_graph, x)]

    owner_of_frames, *outputs = for_each(length(windows.owners), run_window, 1 + len(extractions))
    features = {}
    for each, values, shape in zip(extractions, outputs, shapes, strict=True):
        owner = front_ends.index(each.audio)
        if each.kind == ENCODER_STATISTICS:
            is_read = (windows.owners == owner) & windows.is_sampled
            features[each] = clip_statistics(xp.reshape(values, (-1, *shape))[is_read])
        else:
            features[each] = xp.reshape(values, (-1, shape[-1]))[owner_of_frames == owner]
    return features


class _Windows:
    """The windows of `EncoderInput.of`, for several clips. Unless `every`, only those that statistics read."""

    def __init__(self, clips: Sequence[Symbolic], *, every: bool) -> None:
        self._samples = xp.concat(list(clips))
        parts, offset = [], 0
        for owner, clip in enumerate(clips):
            count = (length(clip) + LONGEST_WINDOW - 1) // LONGEST_WINDOW
            numbers, size, longer = xp.arange(count), length(clip) // count, length(clip) % count
            starts, ends = (offset + each * size + xp.minimum(each, longer) for each in (numbers, numbers + 1))
            sampled = xp.round(as_float(count - 1) * np.linspace(0, 1, WINDOWS_FOR_STATISTICS))
            is_sampled = xp.any(as_float(numbers)[:, None] == sampled, axis=1)
            columns = (starts, ends, numbers * 0 + owner, is_sampled)
            parts.append([each if every else each[is_sampled] for each in columns])
            offset = offset + length(clip)
        self._starts, self._ends, self.owners, self.is_sampled = (xp.concat(each) for each in zip(*parts, strict=True))

    def samples_of(self, number: Symbolic) -> Symbolic:
        return self._samples[self._starts[number] : self._ends[number]]


class _FirstLayerInput(nn.Module):
    """An encoder's stem, for one window."""

    def __init__(self, stem: Stem) -> None:
        super().__init__()
        self.stem = stem
        for module in list(stem.modules()):
            if isinstance(module, torchaudio.transforms.MelSpectrogram):
                module.spectrogram = _PowerByConvolution(module.spectrogram)

    def forward(self, packed: Tensor) -> Tensor:
        return self.stem(packed, None)


class _PowerByConvolution(nn.Module):
    """ONNX Runtime's Fourier transform is slow for a length that is no power of two, such as Whisper's."""

    def __init__(self, spectrogram: torchaudio.transforms.Spectrogram) -> None:
        super().__init__()
        assert spectrogram.power == 2 and not spectrogram.center
        self.hop = spectrogram.hop_length
        waves = torch.fft.rfft(torch.diag(spectrogram.window.double())).T
        self.register_buffer(EXACT_WEIGHTS, torch.cat([waves.real, waves.imag])[:, None].float())

    def forward(self, samples: Tensor) -> Tensor:
        real, imaginary = functional.conv1d(samples[:, None], getattr(self, EXACT_WEIGHTS), stride=self.hop).chunk(2, 1)
        return real.square() + imaginary.square()


class _KeptOutputs(nn.Module):
    """An encoder's layers, giving what each extraction keeps of them."""

    def __init__(self, layers: Layers, spans: Mapping[Extraction, range]) -> None:
        super().__init__()
        self.layers, self.spans = layers, spans

    def forward(self, x: Tensor) -> list[Tensor]:
        kept = kept_outputs(chain([x], self.layers.outputs(x)), None, self.spans)
        return [each.float() for each in kept.values()]
