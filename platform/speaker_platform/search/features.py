"""The cached features of some clips, as the driver hands them to workers."""

from dataclasses import dataclass
from functools import cached_property

import ray

from speaker_platform.preparation.shards import FeatureIndex
from speaker_platform.search.workers.messages import FeaturesKey
from speaker_trainers.config import Extraction
from speaker_trainers.config.audio import Alteration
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

    def of_view(self, alteration: Alteration | None) -> "Features":
        """The tables of one altered view, in the place of the unaltered ones, so that any network reads them."""
        tables = {
            extraction.model_copy(update={"alteration": None}): table
            for extraction, table in self.tables.items()
            if extraction.alteration == alteration
        }
        return Features(tables, self.origin)
