"""A search's cached features, as the driver hands them to workers, and the rule that they never change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import ray

from speaker_platform.errors import Refused
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import FeatureIndex
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.workers.messages import FeaturesKey
from speaker_trainers.config import Extraction
from speaker_trainers.config.audio import VIEWS, Alteration, View
from speaker_trainers.devices.verdict import Precision
from speaker_trainers.features.extraction import origin_of
from speaker_trainers.features.origin import FeatureOrigin


@dataclass(frozen=True, eq=False)
class Features:
    """Where each extraction of some clips lies in the cache, and what made them. Rows number those clips."""

    tables: dict[Extraction, FeatureIndex]
    origin: FeatureOrigin

    @cached_property
    def key(self) -> FeaturesKey:
        """What a worker opens them by. Ray must be running."""
        return FeaturesKey(ray.put(self.tables))

    def with_views(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows whose clips have views."""
        views = (index for each, index in self.tables.items() if each.alteration and each.alteration.is_view)
        return rows[next(views).length[rows] > 0]

    def of_views(self, rows: np.ndarray) -> "Features":
        """The views of some clips as if they were clips, so that any network reads them: [views, rows], flattened."""
        tables = {}
        for extraction in self.tables:
            if extraction.alteration is None and all(_view_of(extraction, view) in self.tables for view in VIEWS):
                tables[extraction] = FeatureIndex.joined(
                    [self.tables[_view_of(extraction, view)] for view in VIEWS], rows
                )
        return Features(tables, self.origin)

    def speech_seconds(self, extraction: Extraction | None, rows: np.ndarray, view: View | None = None) -> np.ndarray:
        """Of some clips, or of one view of each. `extraction` is the `duration_extraction` of a config with views."""
        assert extraction is not None
        durations = self.tables[_view_of(extraction, view) if view else extraction].open(HeadFiles())
        return np.array([durations[row].item() for row in rows])


def _view_of(extraction: Extraction, view: View) -> Extraction:
    return extraction.model_copy(update={"alteration": Alteration(kind=view)})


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
