"""Runs a frozen encoder over one clip of any length."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from speaker_trainers.config import Extraction
from speaker_trainers.config.features import ENCODER_RATE, ENCODER_STATISTICS
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoders import load_encoder
from speaker_trainers.features.pretrained import WeightsUnavailable, fingerprint
from speaker_trainers.precision import has_bfloat16

# Attention costs the square of a window's length.
_LONGEST_WINDOW = 15 * ENCODER_RATE
_SHORTEST_WINDOW = ENCODER_RATE // 10
# Statistics have settled after two minutes, so a longer clip is sampled.
_WINDOWS_FOR_STATISTICS = 8
_LARGEST = torch.finfo(torch.float16).max


class FrozenEncoder:
    def __init__(self, name: str) -> None:
        self.files = EncoderFiles(name)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        stem, layers = load_encoder(self.files)
        self.stem, self.layers = stem.to(self.device), layers.to(self.device)
        # A model may be served without bfloat16, and only Whisper's numbers hardly change with it.
        self.bfloat16 = self.files.family == "whisper" and has_bfloat16(self.device)
        for module in self.layers.modules():
            # Once, rather than by autocast for every clip. The sums between layers stay in float32.
            if self.bfloat16 and isinstance(module, nn.Linear):
                module.bfloat16()

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray, deepest: int) -> Tensor:
        """[layers from 0 to `deepest`, frames, width]."""
        if deepest > self.files.held_layers:
            raise WeightsUnavailable(f"the encoder in {self.files.folder} lacks the weights of layer {deepest}")
        inputs = self.stem.inputs(samples).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            x = self.stem(inputs)
            outputs = [x, *islice(self.layers.outputs(x), deepest)]
        return torch.cat(outputs).float()


@lru_cache(maxsize=4)
def _loaded(name: str, weights: str) -> FrozenEncoder:
    """`weights` only keys the cache, for a folder that is written again."""
    return FrozenEncoder(name)


def encode(name: str, samples: np.ndarray, extractions: Sequence[Extraction]) -> list[np.ndarray]:
    encoder = _loaded(name, fingerprint(name))
    layers = {each: encoder.files.cached_layers(each) for each in extractions}
    samples = np.pad(samples, (0, max(0, _SHORTEST_WINDOW - len(samples))))
    windows = np.array_split(samples, -(-len(samples) // _LONGEST_WINDOW))
    sampled = set(np.linspace(0, len(windows) - 1, _WINDOWS_FOR_STATISTICS).round().tolist())
    parts: dict[Extraction, list[Tensor]] = {each: [] for each in extractions}
    for number, window in enumerate(windows):
        wanted = [each for each in parts if each.kind != ENCODER_STATISTICS or number in sampled]
        if not wanted:
            continue
        outputs = encoder(window, max(layers[each][-1] for each in wanted))
        for each in wanted:
            chosen = outputs[layers[each].start : layers[each].stop]
            if each.kind == ENCODER_STATISTICS:
                mean = chosen.mean(dim=1, keepdim=True)
                parts[each].append(torch.cat([mean, (chosen - mean).square_().mean(dim=1, keepdim=True)], dim=1))
            else:
                parts[each].append(_stored(chosen.transpose(0, 1).flatten(1)))
    return [
        (_statistics(parts[each]) if each.kind == ENCODER_STATISTICS else torch.cat(parts[each])).numpy()
        for each in extractions
    ]


def _statistics(windows: Sequence[Tensor]) -> Tensor:
    """From each window's [layers, mean and variance, width]. The windows are equally long."""
    means, variances = torch.stack(list(windows)).unbind(dim=2)
    mean = means.mean(dim=0)
    deviation = (variances + (means - mean).square()).mean(dim=0).sqrt()
    return _stored(torch.cat([mean, deviation], dim=1).reshape(1, -1))


def _stored(values: Tensor) -> Tensor:
    return values.clamp(-_LARGEST, _LARGEST).half().cpu()
