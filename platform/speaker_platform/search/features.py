"""The cached features of some clips, as the driver hands them to workers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import ray

from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.preparation.shards import FeatureIndex
from speaker_platform.search.workers.messages import FeaturesKey
from speaker_trainers.config import Extraction, TrialConfig
from speaker_trainers.config.audio import VIEWS, Alteration, View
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

    def of_views(self, rows: np.ndarray) -> "Features":
        """The views of some clips as if they were clips, so that any network reads them: [views, rows], flattened."""
        tables = {}
        for extraction in self.tables:
            if extraction.alteration is None and all(_view_of(extraction, view) in self.tables for view in VIEWS):
                tables[extraction] = FeatureIndex.joined(
                    [self.tables[_view_of(extraction, view)] for view in VIEWS], rows
                )
        return Features(tables, self.origin)

    def speech_seconds(self, config: TrialConfig, rows: np.ndarray, view: View | None = None) -> np.ndarray:
        """Of some clips, or of one view of each. The config must have views, or the cache does not hold them."""
        extraction = config.duration_extraction
        assert extraction is not None
        durations = self.tables[_view_of(extraction, view) if view else extraction].open(HeadFiles())
        return np.array([durations[row].item() for row in rows])


def _view_of(extraction: Extraction, view: View) -> Extraction:
    return extraction.model_copy(update={"alteration": Alteration(kind=view)})
