"""The cached part of features. The cache and a registered model both get theirs from `extract`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import Extraction
from speaker_trainers.features.pretrained import fingerprint
from speaker_trainers.features.spectral import Signal, log_mel, log_spectrogram
from speaker_trainers.features.tonal import chroma, contrast, tonnetz

# Part of every cache key: raise it when decoding or `extract` gives other numbers for the same settings.
EXTRACTION_VERSION = 1

EXTRACTORS: dict[str, Callable[[Signal, Extraction], np.ndarray]] = {
    "spectrogram": log_spectrogram,
    "mel": log_mel,
    "chroma": chroma,
    "tonnetz": tonnetz,
    "contrast": contrast,
}


def identity(extraction: Extraction) -> dict[str, object]:
    """Everything besides the audio that decides the result. Fetches an encoder's weights, to tell which they are."""
    weights = {"encoder": fingerprint(extraction.encoder)} if extraction.uses_encoder else {}
    return extraction.model_dump(mode="json") | weights


def extract(audio: Audio, extractions: Sequence[Extraction]) -> list[np.ndarray]:
    """One float16 [frames, width] array per extraction."""
    signal = cache(lambda config, alteration: Signal(preprocess(audio, config, alteration), config.sample_rate))
    features: dict[Extraction, np.ndarray] = {}
    sharing_a_run: dict[tuple[Signal, str], list[Extraction]] = defaultdict(list)
    for each in extractions:
        if each.uses_encoder:
            sharing_a_run[signal(each.audio, each.alteration), each.encoder].append(each)
        else:
            features[each] = EXTRACTORS[each.kind](signal(each.audio, each.alteration), each)
    for (source, encoder), group in sharing_a_run.items():
        from speaker_trainers.features.encoding import encode  # Spectral features do without torch.

        features |= zip(group, encode(encoder, source.samples, group), strict=True)
    return [np.ascontiguousarray(features[each], np.float16) for each in extractions]
