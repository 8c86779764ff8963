"""Keeps a search's weights with the features that they were trained on."""

from collections.abc import Callable, Sequence

from speaker_platform.errors import Refused
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.record.state import SearchRecord
from speaker_trainers.config import Extraction
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.extraction import origin_of
from speaker_trainers.features.origin import FeatureOrigin


def origin_for(
    record: SearchRecord, extractions: Sequence[Extraction], fastest_precision: Callable[[], Precision]
) -> FeatureOrigin:
    """What must make these features. Once a search has trials, its encoders and their precision never change."""
    pinned = record.feature_origin if record.trials else None
    if pinned is None or not pinned.encoders:
        uses_encoder = any(each.uses_encoder for each in extractions)
        return origin_of(extractions, fastest_precision() if uses_encoder else "float32")
    origin = origin_of(extractions, pinned.precision)
    for name, found in origin.encoders.items():
        if (expected := pinned.encoders.get(name, found)) != found:
            raise Refused(
                f"the encoder {name} has changed since {record.name} began (from {expected[:12]} to {found[:12]}), "
                "and the trials' weights only fit the old one. Put the old one back, or give a new --name"
            )
    return origin.model_copy(update={"encoders": pinned.encoders | origin.encoders})


def pin_origin(journal: Journal, origin: FeatureOrigin) -> None:
    """If this release extracts other numbers than the one that trained them, weights are trained again when needed."""
    pinned = journal.record.feature_origin
    if pinned and pinned.extraction_version != origin.extraction_version:
        journal.note("This release makes the features differently, so networks that are needed are trained again.")
        for path in journal.folder.fits.glob("*"):
            path.unlink()
    if origin != pinned:
        journal.append(events.FeaturesPinned(origin=origin))
