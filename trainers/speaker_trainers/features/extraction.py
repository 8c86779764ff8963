"""The cached part of features. The cache and a registered model both get theirs from here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import Extraction
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderInput, EncoderSettings
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.features.pretrained import fingerprint
from speaker_trainers.features.spectral import Signal, log_mel, log_spectrogram
from speaker_trainers.features.tonal import chroma, contrast, tonnetz

# Part of every cache key: raise it when decoding or extraction gives other numbers for the same settings.
EXTRACTION_VERSION = 2

EXTRACTORS: dict[str, Callable[[Signal, Extraction], np.ndarray]] = {
    "spectrogram": log_spectrogram,
    "mel": log_mel,
    "chroma": chroma,
    "tonnetz": tonnetz,
    "contrast": contrast,
}


def origin_of(extractions: Iterable[Extraction], precision: Precision) -> FeatureOrigin:
    """What would make these features now. Fetches each encoder's weights, to tell which they are."""
    encoders = {each.encoder: fingerprint(each.encoder) for each in extractions if each.uses_encoder}
    return FeatureOrigin(extraction_version=EXTRACTION_VERSION, precision=precision, encoders=encoders)


def identity(extraction: Extraction, origin: FeatureOrigin) -> dict[str, object]:
    """Everything besides the audio that decides the result."""
    facts: dict[str, object] = extraction.model_dump(mode="json") | {"version": origin.extraction_version}
    if extraction.uses_encoder:
        facts["encoder"] = origin.encoders[extraction.encoder]
        facts["precision"] = EncoderFiles(extraction.encoder).precision_given(origin.precision)
    return facts


def begin_extraction(
    audio: Audio, extractions: Sequence[Extraction]
) -> tuple[dict[Extraction, np.ndarray], list[EncoderInput]]:
    """The part that needs no torch: the spectral features, and what `encode` must be given for the others."""
    signal = cache(lambda config, alteration: Signal(preprocess(audio, config, alteration), config.sample_rate))
    features: dict[Extraction, np.ndarray] = {}
    sharing_a_run: dict[tuple[Signal, str], list[Extraction]] = defaultdict(list)
    for each in extractions:
        source = signal(each.audio, each.alteration)
        if each.uses_encoder:
            sharing_a_run[source, each.encoder].append(each)
        else:
            features[each] = np.ascontiguousarray(EXTRACTORS[each.kind](source, each), np.float16)
    return features, [EncoderInput.of(source.samples, group) for (source, _), group in sharing_a_run.items()]


def extract_all(
    clips: Sequence[Audio], extractions: Sequence[Extraction], settings: EncoderSettings
) -> list[list[np.ndarray]]:
    """For each clip, one float16 [frames, width] array per extraction."""
    begun = [begin_extraction(clip, extractions) for clip in clips]
    if waiting := [(features, each) for features, inputs in begun for each in inputs]:
        from speaker_trainers.features.encoding import encode  # Spectral features do without torch.

        for (features, _), encoded in zip(waiting, encode([each for _, each in waiting], settings), strict=True):
            features.update(encoded)
    return [[features[each] for each in extractions] for features, _ in begun]


def extract(audio: Audio, extractions: Sequence[Extraction]) -> list[np.ndarray]:
    """Of one clip, on the CPU and in float32."""
    return extract_all([audio], extractions, EncoderSettings())[0]
