"""Measures how long each part of a model takes on one core. Weights make no difference, so it needs only a config."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
import xxhash

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.made_up import made_up_voice
from speaker_trainers.audio.speech import DETECTOR_RATE, find_speech
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import PRECOMPUTED
from speaker_trainers.devices.verdict import cpu_precision
from speaker_trainers.features.encoder_inputs import EncoderSettings
from speaker_trainers.features.extraction import extract_all
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.model import FeaturesInMemory, serving_precision
from speaker_trainers.inference.trained import TrainedModel
from speaker_trainers.models.network import Network
from speaker_trainers.tasks.constraints import TIMED_SECONDS, Latency

_DETECTOR = "speech detector"
_RUNS = 5


def time_model(description: ModelDescription, widths: Sequence[int], known: Mapping[str, float]) -> Latency:
    """Of one network with all that it reads. `widths` are its features'. The `known` parts are not timed again."""
    config = description.config
    only_in_training: Any = {"training": True, "augmentation": True, "model": {"dropout", "input_dropout"}}
    only_in_training["tasks"] = {"__all__": {"weight", "class_weights", "label_smoothing"}}
    architecture = _key("network", config.model_dump_json(exclude=only_in_training))
    network = known[architecture] if architecture in known else _time_network(description, widths)
    return Latency(time_features(config.extractions(), description.feature_origin, known).shared, network, architecture)


def _time_network(description: ModelDescription, widths: Sequence[int]) -> float:
    extractions, random = description.config.extractions(), np.random.default_rng(0)
    shapes = [(max(TIMED_SECONDS * each.frames_per_second, 1), n) for each, n in zip(extractions, widths, strict=True)]
    clip = {each: random.random(shape).astype(np.float16) for each, shape in zip(extractions, shapes, strict=True)}
    model = TrainedModel(description, safetensors.torch.save({}))
    # Making a network draws random numbers, and a fit may be under way in this process.
    with torch.random.fork_rng(devices=[]):
        model.network = Network(description.config, description.targets, widths, pretrained=True).eval()
    return _milliseconds(lambda: model.outputs_rows(FeaturesInMemory([clip]), np.arange(1)))


def time_features(
    extractions: Iterable[Extraction], origin: FeatureOrigin | None, known: Mapping[str, float]
) -> Latency:
    """From a clip that is speech throughout to these features. Without an `origin`, in the CPU's fastest precision."""
    settings = EncoderSettings("cpu", serving_precision([origin], cpu_precision()), origin.encoders if origin else {})
    samples = made_up_voice(TIMED_SECONDS, DETECTOR_RATE)

    def extract(extraction: Extraction) -> None:
        extract_all([Audio(samples, DETECTOR_RATE).only(np.array([[0, TIMED_SECONDS]]))], [extraction], settings)

    parts: dict[str, Callable[[], object]] = {}
    for each in extractions:
        if each.kind != PRECOMPUTED:
            parts[_DETECTOR] = partial(find_speech, samples, DETECTOR_RATE)
            parts[_key(each.kind, each.model_dump_json())] = partial(extract, each)
    return Latency({key: known[key] if key in known else _milliseconds(run) for key, run in parts.items()})


def _key(kind: str, settings: str) -> str:
    return f"{kind} {xxhash.xxh64_hexdigest(settings.encode())}"


def _milliseconds(run: Callable[[], object]) -> float:
    """The median CPU time of this thread, which leaves out any wait for a core. A first run loads and warms up."""
    times = []
    with _one_thread():
        for _ in range(1 + _RUNS):
            start = time.thread_time()
            run()
            times.append(time.thread_time() - start)
    return round(1000 * statistics.median(times[1:]), 3)


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
