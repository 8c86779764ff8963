"""The two stages of a model that learn nothing: preprocessing, then frozen features.

The cache holds what they give, and a registered model runs them again. Both get them from here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from speaker_trainers.audio.decoding import Audio
from speaker_trainers.audio.preprocessing import preprocess
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import DURATION, ONNX_EMBEDDING
from speaker_trainers.config.references import is_function
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderInput, EncoderSettings
from speaker_trainers.features.onnx_encoder import onnx_embedding
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.features.pitch import pitch
from speaker_trainers.features.pretrained import fingerprint
from speaker_trainers.features.spectral import Signal, log_mel, log_spectrogram
from speaker_trainers.features.tonal import chroma, contrast, tonnetz
from speaker_trainers.features.user_feature import user_feature
from speaker_trainers.parts import user_digest, user_path

# Part of every cache key: raise it when decoding or extraction gives other numbers for the same settings.
EXTRACTION_VERSION = 2

EXTRACTORS: dict[str, Callable[[Signal, Extraction], np.ndarray]] = {
    "spectrogram": log_spectrogram,
    "mel": log_mel,
    "chroma": chroma,
    "tonnetz": tonnetz,
    "contrast": contrast,
    "pitch": pitch,
    ONNX_EMBEDDING: onnx_embedding,
    DURATION: lambda signal, _: np.array([[len(signal.samples) / signal.rate]]),
}

# Of one clip: float16 [frames, width] for each extraction.
ClipFeatures = dict[Extraction, np.ndarray]


class Waveform(NamedTuple):
    """A preprocessed clip, and the extractions that read it."""

    samples: np.ndarray
    extractions: Sequence[Extraction]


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
    elif extraction.kind == ONNX_EMBEDDING:
        facts["encoder"] = user_digest(extraction.encoder)
    elif is_function(extraction.kind):
        facts["kind"] = user_digest(extraction.kind)
    return facts


def stored_bytes(extraction: Extraction) -> int:
    """The size of the encoder that a model must carry to make this extraction."""
    if extraction.uses_encoder:
        return EncoderFiles(extraction.encoder).bytes_for(extraction)
    if extraction.kind == ONNX_EMBEDDING:
        return user_path(extraction.encoder).stat().st_size
    return 0


def preprocess_for(audio: Audio, extractions: Sequence[Extraction]) -> list[Waveform]:
    """The first stage: the clip as these extractions read it. Those that ask for the same samples share them."""
    sharing: dict[object, list[Extraction]] = defaultdict(list)
    for each in extractions:
        sharing[each.audio, each.alteration].append(each)
    return [Waveform(preprocess(audio, group[0].audio, group[0].alteration), group) for group in sharing.values()]


def begin_extraction(waveforms: Sequence[Waveform]) -> tuple[ClipFeatures, list[EncoderInput]]:
    """What needs no torch of one clip's second stage: its frame features, and what `encode` must be given."""
    features: ClipFeatures = {}
    inputs = []
    for samples, extractions in waveforms:
        signal = Signal(samples, extractions[0].audio.sample_rate)
        by_encoder: dict[str, list[Extraction]] = defaultdict(list)
        for each in extractions:
            if each.uses_encoder:
                by_encoder[each.encoder].append(each)
            else:
                extractor = user_feature if is_function(each.kind) else EXTRACTORS[each.kind]
                features[each] = np.ascontiguousarray(extractor(signal, each), np.float16)
        inputs += [EncoderInput.of(samples, group) for group in by_encoder.values()]
    return features, inputs


def frozen_features(clips: Iterable[Sequence[Waveform]], settings: EncoderSettings) -> list[ClipFeatures]:
    """The second stage: spectra and frozen encoders' outputs, for each preprocessed clip."""
    begun = [begin_extraction(waveforms) for waveforms in clips]
    waiting = [(features, each) for features, inputs in begun for each in inputs]
    if waiting:
        from speaker_trainers.features.encoding import encode  # Spectral features do without torch.

        for (features, _), encoded in zip(waiting, encode([each for _, each in waiting], settings), strict=True):
            features.update(encoded)
    return [features for features, _ in begun]


def extract_all(
    clips: Sequence[Audio], extractions: Sequence[Extraction], settings: EncoderSettings
) -> list[list[np.ndarray]]:
    """Both stages. For each clip, one array per extraction."""
    per_clip = frozen_features((preprocess_for(clip, extractions) for clip in clips), settings)
    return [[features[each] for each in extractions] for features in per_clip]


def extract(audio: Audio, extractions: Sequence[Extraction]) -> list[np.ndarray]:
    """Of one clip, on the CPU and in float32."""
    return extract_all([audio], extractions, EncoderSettings())[0]
