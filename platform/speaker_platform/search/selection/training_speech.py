"""What a model keeps about the speech that it learned from: who spoke, and what such speech is like."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from speaker_platform.corpora.heard import HeardClips
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.same_speaker import Listing
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.fits import Fits
from speaker_trainers.config import Alteration, Extraction
from speaker_trainers.config.audio import VIEWS
from speaker_trainers.inference.familiarity import Familiarity, leading_member, summary_of

# Of clips and their views. It bounds the time and memory of the fit, whatever the corpus's size.
_MOST_SUMMARIES = 1800
_MOST_SECONDS_READ = 120


def heard_by(folder: SearchFolder, record: SearchRecord) -> HeardClips:
    """The speakers that a search's models were trained or chosen on."""
    readers = CorpusRequest.model_validate(record.settings.corpus).sources
    return HeardClips.of(Listing(pd.read_parquet(folder.clips), readers))


def store_training_speech(fits: Fits, model: events.Chosen, folder: Path) -> None:
    """Adds both to the model in `folder`, whose weights must be there already, since they share any cap on size."""
    journal, record = fits.journal, fits.journal.record
    heard_by(journal.folder, record).save(folder)
    weights_bytes = sum(file.stat().st_size for file in folder.rglob("*.safetensors"))
    familiarity = _fit_familiarity(fits, model, (record.settings.max_model_bytes or math.inf) - weights_bytes)
    if familiarity is None:
        journal.note(
            "The model cannot warn of unfamiliar speech: it has too few speakers, or --max-model-size leaves no room."
        )
    else:
        familiarity.save(folder)


def _fit_familiarity(fits: Fits, model: events.Chosen, most_bytes: float) -> Familiarity | None:
    configs = [fits.config(member.as_fit()) for member in model.members]
    member = leading_member(configs, [member.shares for member in model.members])
    config = configs[member]
    familiarity = _familiarity_with(fits, config.extractions()[0], config.duration_extraction, most_bytes)
    return familiarity and replace(familiarity, member=member)


@lru_cache(maxsize=1)
def _familiarity_with(
    fits: Fits, extraction: Extraction, duration: Extraction | None, most_bytes: float
) -> Familiarity | None:
    """It takes seconds, and an ensemble and its best single network usually read the same features.

    `duration` is None for a model without views.
    """
    views = [None, *VIEWS] if duration else [None]
    rows = fits.features.with_views(fits.folds.development) if duration else fits.folds.development
    rows = fits.folds.sample(rows, _MOST_SUMMARIES // len(views))
    summaries = []
    for view in views:
        alteration = Alteration(kind=view) if view else None
        summaries += _summaries(fits, extraction.model_copy(update={"alteration": alteration}), rows)
    seconds = None
    if duration:
        seconds = np.concatenate([fits.features.speech_seconds(duration, rows, view) for view in views])
    speakers = np.tile(fits.folds.speakers[rows], len(views))
    return Familiarity.fit(0, np.stack(summaries), speakers, seconds, most_bytes)


def _summaries(fits: Fits, extraction: Extraction, rows: np.ndarray) -> list[np.ndarray]:
    table = fits.features.tables[extraction].open(HeadFiles())
    counts = np.minimum(table.length[rows], max(_MOST_SECONDS_READ * extraction.frames_per_second, 1))
    return [
        summary_of(table.read(np.array([[row], [0], [count]]), count)[0], extraction)
        for row, count in zip(rows, counts, strict=True)
    ]
