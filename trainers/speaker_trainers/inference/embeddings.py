"""Prediction with a model that reads precomputed embeddings in place of audio."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speaker_trainers.audio.faults import reason_for
from speaker_trainers.errors import Diverged
from speaker_trainers.features.embeddings import UnusableEmbedding, as_embedding, read_embedding
from speaker_trainers.inference.recordings import RecordingResult

if TYPE_CHECKING:
    from speaker_trainers.inference.profiler import Profiler

_AT_ONCE = 4096


def about_embeddings(width: int) -> str:
    """What such a model says of itself."""
    return f"predicts from precomputed embeddings of {width:,} values, not from audio"


def predict_embeddings(profiler: "Profiler", sources: Sequence[object]) -> list[RecordingResult]:
    """One result for each source, which is a vector or the `Path` of a .npy file."""
    results = [RecordingResult() for _ in sources]
    for first in range(0, len(sources), _AT_ONCE):
        usable = []
        for source, result in zip(sources[first : first + _AT_ONCE], results[first : first + _AT_ONCE], strict=True):
            try:
                usable.append((_embedding(source, profiler.ensemble.embedding_width), result))
            except UnusableEmbedding as reason:
                result.problem = str(reason)
            except OSError as error:
                result.problem = reason_for(error)
        if usable:
            _predict(profiler, usable)
    return results


def _embedding(source: object, width: int) -> np.ndarray:
    embedding = read_embedding(source) if isinstance(source, Path) else as_embedding(source)
    if embedding.size != width:
        raise UnusableEmbedding(f"{embedding.size:,} values, and the model reads {width:,}")
    return embedding


def _predict(profiler: "Profiler", batch: Sequence[tuple[np.ndarray, RecordingResult]]) -> None:
    (extraction,) = profiler.model.members[0].description.config.extractions()
    try:
        outputs = profiler.outputs_from([{extraction: embedding} for embedding, _ in batch])
    except Diverged:
        if len(batch) == 1:
            batch[0][1].problem = "values out of range"
        else:
            for each in batch:
                _predict(profiler, [each])
        return
    for row, (_, result) in enumerate(batch):
        result.outputs = {name: values[row] for name, values in outputs.items()}
