"""Estimates what preparation will cost before it starts, without loading torch or an encoder.

Timing an encoder itself takes half a minute, which a short budget does not have.
"""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from speaker_platform.preparation.batches import Batch, Clip
from speaker_trainers.audio.decoding import UnusableAudio, decode
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import DURATION, ENCODER_FRAME_RATE, ENCODER_RATE
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.embeddings import is_embedding_file
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.encoder_inputs import EncoderInput
from speaker_trainers.features.extraction import begin_extraction, preprocess_for

_MOST_CLIPS, _MOST_SECONDS = 40, 0.7
_PRODUCT_SIZE = 768
# How much faster than float32 the matrix products are on a CPU that has the format.
_SPEED_OF_16_BITS = 4.0
# An encoder this wide spends as long outside its matrix products as in them. Fitted to Whisper's tiny and small.
_BALANCED_WIDTH = 450


def estimate_cpu_seconds(batches: Sequence[Batch], *, with_encoders: bool) -> float:
    """Decodes a few of the clips and makes their spectra, and counts the arithmetic that their encoders would do."""
    clips = [(path, clip) for batch in batches for (path, _), each in batch.clips.items() for clip in each]
    precision, costs = batches[0].settings.precision, []
    # Clips with views cost several times as much, so each kind of clip is estimated by itself.
    kinds: dict[tuple[Extraction, ...], list[tuple[Path, Clip]]] = {}
    for path, clip in clips:
        kinds.setdefault(clip.missing, []).append((path, clip))
    largest = sorted(kinds.values(), key=len, reverse=True)[:3]
    with threadpool_limits(1):
        for number, of_kind in enumerate(largest, 1):
            sample = np.random.default_rng(0).permutation(len(of_kind))[:_MOST_CLIPS]
            # The first pays for imports and for loading the speech detector.
            _time_clip(*of_kind[sample[0]])
            started, seconds = time.monotonic(), []
            for place in sample:
                spent, inputs = _time_clip(*of_kind[place])
                seconds.append(spent + with_encoders * sum(_encoder_seconds(each, precision) for each in inputs))
                if time.monotonic() - started > _MOST_SECONDS / number:
                    break
            costs.append(float(np.mean(seconds)) * len(of_kind))
    return sum(costs)


def _time_clip(path: Path, clip: Clip) -> tuple[float, list[EncoderInput]]:
    """Users' own features are not run here, and count as free."""
    built_in = [each for each in clip.missing if each.uses_encoder or each.kind in ("mel", DURATION)]
    started = time.thread_time()
    try:
        if is_embedding_file(path):
            return 0.0, []
        audio = decode(path, start=clip.start, end=clip.end, channel=clip.channel)
        _, inputs = begin_extraction(preprocess_for(audio, built_in))
    except (UnusableAudio, OSError, MemoryError):
        # Preparation itself will say what is wrong with it.
        return 0.0, []
    return time.thread_time() - started, inputs


def _encoder_seconds(clip: EncoderInput, precision: Precision) -> float:
    return sum(
        len(window.samples) / ENCODER_RATE * max(_seconds_per_second(each, precision) for each in window.extractions)
        for window in clip.windows
    )


@cache
def _seconds_per_second(extraction: Extraction, precision: Precision) -> float:
    """Of audio. A transformer layer has twelve square matrices, and each frame meets each weight once."""
    files = EncoderFiles(extraction.encoder)
    width = files.config.get("d_model") or files.config["hidden_size"]
    operations = 2 * 12 * width**2 * files.cached_layers(extraction)[-1] * ENCODER_FRAME_RATE
    if files.precision_given(precision) == "float32":
        return operations / _operations_per_second()
    return operations / (_operations_per_second() * _SPEED_OF_16_BITS) * (1 + _BALANCED_WIDTH / width)


@cache
def _operations_per_second() -> float:
    """Of one core, in float32 matrix products."""
    matrix, seconds = np.ones((_PRODUCT_SIZE, _PRODUCT_SIZE), np.float32), []
    for _ in range(3):
        started = time.perf_counter()
        np.dot(matrix, matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * _PRODUCT_SIZE**3 / min(seconds)
