"""Runs a frozen encoder over windows of audio: one by one on a CPU, and in padded, masked batches on a GPU."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice

import numpy as np
import torch
from torch import Tensor, nn

from speaker_trainers.arrays import namespace
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import ENCODER_RATE, ENCODER_STATISTICS
from speaker_trainers.devices.arithmetic import exact_arithmetic
from speaker_trainers.devices.memory import is_out_of_memory
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderInput, EncoderSettings, Window
from speaker_trainers.features.encoders import open_encoder
from speaker_trainers.features.pretrained import WeightsUnavailable, fingerprint
from speaker_trainers.features.spectral import LARGEST_CACHED

# A batch is padded to a multiple of this, so that a GPU's libraries plan for only a few shapes.
_BUCKET_SAMPLES = ENCODER_RATE // 2

# For each of a window's extractions: its frames, or [layers, mean and variance, width].
_Outputs = dict[Extraction, np.ndarray]


class FrozenEncoder:
    """An encoder on a device. Beyond rounding, a window's outputs do not depend on the others in its batch."""

    def __init__(self, name: str, device: torch.device, precision: Precision) -> None:
        self.files, self.device = EncoderFiles(name), device
        encoder = open_encoder(self.files)
        stem, layers = encoder.frozen()
        self._dtype: torch.dtype = getattr(torch, self.files.precision_given(precision))
        for module in layers.modules():
            # Once, rather than by autocast for every batch. The sums between layers stay in float32.
            if isinstance(module, nn.Linear):
                module.to(self._dtype)
        self._stem, self._layers = stem.to(device), layers.to(device)
        self._batch_samples = encoder.batch_seconds * ENCODER_RATE

    def run(self, windows: Sequence[Window]) -> list[_Outputs]:
        results: dict[int, _Outputs] = {}
        for numbers, samples in self._batches(windows):
            results.update(zip(numbers, self._run_within_memory([windows[n] for n in numbers], samples), strict=True))
        return [results[number] for number in range(len(windows))]

    def _batches(self, windows: Sequence[Window]) -> Iterator[tuple[list[int], int]]:
        """The places in `windows` of each batch, and the samples that it is padded to."""
        if self.device.type == "cpu":
            # A CPU's matrix products are no faster for a batch, so padding would only cost time.
            yield from (([number], len(window.samples)) for number, window in enumerate(windows))
            return
        padded = [-(-len(window.samples) // _BUCKET_SAMPLES) * _BUCKET_SAMPLES for window in windows]
        for samples, bucket in groupby(sorted(range(len(windows)), key=padded.__getitem__), padded.__getitem__):
            while batch := list(islice(bucket, self._batch_samples // samples)):
                yield batch, samples

    def _run_within_memory(self, windows: Sequence[Window], samples: int) -> list[_Outputs]:
        try:
            return self._run_batch(windows, samples)
        except RuntimeError as error:
            if len(windows) == 1 or not is_out_of_memory(str(error)):
                raise
        half = len(windows) // 2
        return self._run_within_memory(windows[:half], samples) + self._run_within_memory(windows[half:], samples)

    @torch.inference_mode()
    def _run_batch(self, windows: Sequence[Window], samples: int) -> list[_Outputs]:
        spans = {each: self.files.cached_layers(each) for window in windows for each in window.extractions}
        deepest = max(span[-1] for span in spans.values())
        if deepest > self.files.held_layers:
            raise WeightsUnavailable(f"the encoder in {self.files.folder} lacks the weights of layer {deepest}")
        lengths = np.array([len(window.samples) for window in windows])
        counts = self._stem.frames(lengths)
        with exact_arithmetic(self.device):
            batches = kept_outputs(*self._layer_outputs(windows, samples, lengths), spans)
        results: list[_Outputs] = [{} for _ in windows]
        for each, batch in batches.items():
            is_statistics = each.kind == ENCODER_STATISTICS
            for result, window, values, count in zip(results, windows, batch.cpu().numpy(), counts, strict=True):
                if each in window.extractions:
                    result[each] = values if is_statistics else values[:count]
        return results

    def _layer_outputs(
        self, windows: Sequence[Window], samples: int, lengths: np.ndarray
    ) -> tuple[Iterator[Tensor], Tensor | None]:
        """Layer 0 and onwards, each [clips, frames, width], and the mask of real frames if any are padding."""
        packed = torch.from_numpy(self._stem.pack([window.samples for window in windows], samples)).to(self.device)
        is_padded = bool((lengths < samples).any())
        with self._autocast():
            x = self._stem(packed, torch.from_numpy(lengths).to(self.device) if is_padded else None)
        mask = None
        if is_padded:
            counts = torch.from_numpy(self._stem.frames(lengths)).to(self.device)
            mask = (torch.arange(x.shape[1], device=self.device) < counts[:, None]).float()[:, :, None]
        return chain([x], self._with_autocast(self._layers.outputs(x, mask))), mask

    def _with_autocast(self, outputs: Iterator[Tensor]) -> Iterator[Tensor]:
        """Only while a layer runs, so that what the caller does with its output is in float32."""
        while True:
            with self._autocast():
                x = next(outputs, None)
            if x is None:
                return
            yield x

    def _autocast(self) -> torch.autocast:
        is_reduced = self._dtype != torch.float32
        return torch.autocast(self.device.type, self._dtype if is_reduced else None, enabled=is_reduced)


def kept_outputs(
    layers: Iterator[Tensor], mask: Tensor | None, spans: Mapping[Extraction, range]
) -> dict[Extraction, Tensor]:
    """What each extraction keeps of its span of layers. No layer past the deepest is asked for.

    That is [clips, frames, layers side by side], or for statistics [clips, layers, mean and variance, width].
    """
    parts: dict[Extraction, list[Tensor]] = {each: [] for each in spans}
    deepest = max(span[-1] for span in spans.values())
    for number, x in enumerate(islice(layers, deepest + 1)):
        for each, span in spans.items():
            if number in span:
                parts[each].append(_moments(x, mask) if each.kind == ENCODER_STATISTICS else _halved(x))
    return {
        each: torch.stack(kept, dim=1) if each.kind == ENCODER_STATISTICS else torch.cat(kept, dim=2)
        for each, kept in parts.items()
    }


def _moments(x: Tensor, mask: Tensor | None) -> Tensor:
    """[clips, mean and variance, width], over real frames."""
    x = x.float()
    if mask is None:
        mean = x.mean(dim=1, keepdim=True)
        return torch.cat([mean, (x - mean).square_().mean(dim=1, keepdim=True)], dim=1)
    shares = (mask / mask.sum(1, True)).mT
    mean = shares @ x
    return torch.cat([mean, shares @ (x - mean).square_()], dim=1)


def _halved(x: Tensor) -> Tensor:
    return x.float().clamp(-LARGEST_CACHED, LARGEST_CACHED).half()


@lru_cache(maxsize=4)
def _loaded(name: str, weights: str, device: str, precision: Precision) -> FrozenEncoder:
    """`weights` only keys the cache, for a folder that is written again."""
    return FrozenEncoder(name, torch.device(device), precision)


def encode(inputs: Sequence[EncoderInput], settings: EncoderSettings) -> list[dict[Extraction, np.ndarray]]:
    """For each input, its float16 [frames, width] features by extraction."""
    results: dict[int, dict[Extraction, np.ndarray]] = {}
    for name in dict.fromkeys(each.encoder for each in inputs):
        source = settings.source_of(name)
        encoder = _loaded(source, fingerprint(source), settings.device, settings.precision)
        own = {number: each for number, each in enumerate(inputs) if each.encoder == name}
        outputs = iter(encoder.run([window for each in own.values() for window in each.windows]))
        for number, each in own.items():
            results[number] = _joined(list(islice(outputs, len(each.windows))))
    return [results[number] for number in range(len(inputs))]


def _joined(windows: Sequence[_Outputs]) -> dict[Extraction, np.ndarray]:
    """The first window has every extraction."""
    features = {}
    for each in windows[0]:
        parts = [window[each] for window in windows if each in window]
        features[each] = clip_statistics(np.stack(parts)) if each.kind == ENCODER_STATISTICS else np.concatenate(parts)
    return features


def clip_statistics(windows: np.ndarray) -> np.ndarray:
    """One row, of each layer's mean and then its deviation, from the statistics of equally long windows."""
    xp = namespace(windows)
    means, variances = windows[:, :, 0, :], windows[:, :, 1, :]
    mean = xp.mean(means, axis=0)
    deviation = xp.sqrt(xp.mean(variances + xp.square(means - mean), axis=0))
    row = xp.reshape(xp.concat([mean, deviation], axis=1), (1, -1))
    return xp.astype(xp.clip(row, -LARGEST_CACHED, LARGEST_CACHED), xp.float16)
