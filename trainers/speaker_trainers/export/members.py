"""One member's network in the graph, inside a loop over the windows that it reads."""

import copy
from collections.abc import Sequence

import ndonnx as xp
import torch
from torch import Tensor, nn

from speaker_trainers.arrays import as_float, length
from speaker_trainers.config import TrialConfig
from speaker_trainers.export.graph import Symbolic, call, for_each, gather, trace
from speaker_trainers.export.shrinking import LEAST_WIDE_LAYER, as_product, halve_weights, quantize_products
from speaker_trainers.models.moments import divisor, masked_moments
from speaker_trainers.models.network import Network, SpeakerMoments


def member_outputs(
    network: Network, features: Sequence[Symbolic], widths: Sequence[int], *, int8: bool
) -> dict[str, Symbolic]:
    """What `WindowReader.outputs` gives for one clip, from its [frames, width] of each extraction."""
    # In an ensemble of heads on an encoder's statistics, the first layers are most of the members' weights.
    is_narrowed = int8 and _has_wide_first_layer(network)
    if is_narrowed:
        network = copy.deepcopy(network)
        network.backbone.layers[0][0] = as_product(network.backbone.layers[0][0])
    config, module = network.config, _OneWindow(network)
    frames = config.window_frames
    window = [*(torch.zeros(1, frames, width) for width in widths), torch.ones(1, frames, 1)]
    examples = [*window, *(each.clone() for each in window)] if module.by_speaker else window
    graph = trace(f"the backbone {config.model.backbone}", module, examples)
    if is_narrowed:
        graph = quantize_products(graph, LEAST_WIDE_LAYER)
    if int8:
        graph = halve_weights(graph)

    clip_frames = length(features[0])
    count = xp.minimum(clip_frames, frames)
    spare, steps = clip_frames - count, xp.arange(frames)
    mask = xp.reshape(xp.astype(steps < count, xp.float32), (1, frames, 1))

    def read(start: Symbolic) -> list[Symbolic]:
        rows = start + xp.minimum(steps, count - 1)
        return [
            *(xp.reshape(gather(each, rows), (1, frames, n)) for each, n in zip(features, widths, strict=True)),
            mask,
        ]

    cropped = _crop_start(config, spare)
    of_speaker = read(cropped) if module.by_speaker else []
    if config.length.evaluate == "crop" or config.reads_statistics:
        outputs = call(graph, *read(cropped), *of_speaker)
    else:
        windows = (clip_frames + frames - 1) // frames
        starts = spare * xp.arange(windows) // xp.maximum(windows - 1, 1)
        every = for_each(windows, lambda number: call(graph, *read(starts[number]), *of_speaker), len(config.tasks))
        sizes = [target.outputs for target, _ in network.readout.tasks.values()]
        outputs = [
            xp.mean(xp.reshape(each, (-1, size)), axis=0, keepdims=True)
            for each, size in zip(every, sizes, strict=True)
        ]
    return {task: as_float(values) for task, values in zip(config.tasks, outputs, strict=True)}


def _has_wide_first_layer(network: Network) -> bool:
    """Only where its inputs are standardised, so that they suit 8 bits."""
    model, is_standardized = network.config.model, network.config.features.normalize != "none"
    if model.backbone != "mlp" or not model.layers or not is_standardized:
        return False
    return network.backbone.layers[0][0].weight.numel() >= LEAST_WIDE_LAYER


def _crop_start(config: TrialConfig, spare: Symbolic) -> Symbolic:
    return {"left": spare, "random": spare // 2, "right": spare * 0}[config.length.crop]


class _OneWindow(nn.Module):
    """`Network.predict` with plain tensors as its inputs: a window of each extraction, then the mask.

    A network that normalises by speaker takes a second such set, which is all that is known of the speaker.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.by_speaker = network, network.config.features.normalize == "speaker"

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        moments = None
        if self.by_speaker:
            inputs, (*cached, mask) = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
            mean, variance = masked_moments(*self.network.derive_features(cached, mask))
            moments = SpeakerMoments(mean, divisor(variance))
        *cached, mask = inputs
        return [each.float() for each in self.network.predict(cached, mask, moments).values()]
