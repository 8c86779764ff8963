"""One driver's hold on a search: its journal, its features, its workers and its copy in MLflow."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.text import counted
from speaker_platform.corpora.validation import keep_usable
from speaker_platform.errors import PlatformError, Refused
from speaker_platform.home import Home
from speaker_platform.preparation.batches import Batch
from speaker_platform.preparation.cache import ClipCache
from speaker_platform.preparation.filling import Resources, fill
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.search.features import Features, origin_for, pin_origin
from speaker_platform.search.fits import Fits
from speaker_platform.search.folds import Folds
from speaker_platform.search.selection.unpinned_encoders import check_unpinned_encoders
from speaker_platform.search.snapshot import pin_corpus
from speaker_platform.search.workers.devices import ClusterAccess
from speaker_platform.search.workers.pool import WorkerPool
from speaker_platform.search.workers.runtime import Hardware
from speaker_platform.spaces.plan import SearchPlan
from speaker_platform.tracking.mirror import Mirror
from speaker_platform.tracking.store import Store
from speaker_trainers.config import Extraction
from speaker_trainers.features.origin import FeatureOrigin
from speaker_trainers.features.pretrained import WeightsUnavailable

# To start the workers, train one trial and register it.
_SHORTEST_SEARCH_SECONDS = 12.0


class Session:
    """What a command needs to work on one search: it prepares features, gives out `Fits` and keeps MLflow up to date.

    Ray and the workers start when they are first needed, and end with `running`.
    """

    def __init__(self, journal: Journal, home: Home, hardware: Hardware) -> None:
        self.journal, self.home, self.store = journal, home, Store(home)
        self.mirror = Mirror(self.store, journal.folder)
        self._cluster = ClusterAccess(hardware, journal.record.created.id, journal.note, journal)
        self._pool: WorkerPool | None = None

    @contextmanager
    def running(self, *, is_reopened: bool = False) -> Iterator[None]:
        """However the work ends, Ray is shut down and the journal and MLflow say how.

        A search that `is_reopened`, as to register or evaluate its trials, keeps the outcome that it had.
        """

        def close(ending: events.Event) -> None:
            if not is_reopened:
                self.journal.append(ending)

        self.mirror.start()
        try:
            with self._cluster:
                yield
        except BaseException as error:
            with suppress(OSError, PlatformError):
                close(_ending(error))
                self.mirror.flush(patience=0)
            raise
        else:
            close(events.Closed(outcome="finished"))
            self.mirror.flush()
        finally:
            self.mirror.stop()

    def prepare(
        self, corpus: Corpus, extractions: Sequence[Extraction], most_seconds: float = math.inf
    ) -> tuple[Corpus, Features]:
        """The usable part of the corpus, with its features in the cache."""
        cache, origin = self._fill_cache(corpus.clips, extractions, most_seconds)
        # The journal has fixed the tasks, so one that the audio cannot support is an error, not something to drop.
        corpus = keep_usable(replace(corpus, tasks_are_defaults=False), cache.checks())
        if cache.spared_any(corpus.clips["key"][corpus.clips["split"] != "test"]):
            # Their audio has shown some test speakers to be training speakers, who need views after all.
            cache, origin = self._fill_cache(corpus.clips, extractions, math.inf)
        for note in corpus.notes:
            self.journal.note(note)
        return corpus, Features(cache.features(corpus.clips["key"]), origin)

    def extract(self, clips: pd.DataFrame, extractions: Sequence[Extraction]) -> Features:
        """Further features of clips that `prepare` has found usable, such as altered views of some of them."""
        cache, origin = self._fill_cache(clips, extractions, math.inf)
        return Features(cache.features(clips["key"]), origin)

    def fits(
        self,
        corpus: Corpus,
        features: Features,
        plan: SearchPlan,
        dropped_branches: dict[str, str],
        sample_clips: int | None,
    ) -> Fits:
        """For the search's own corpus, once that and its encoders are found to be as the journal has them."""
        pin_corpus(self.journal, corpus, dropped_branches, sample_clips)
        fits = Fits(self.journal, Folds(corpus), features, plan, self.open_pool)
        in_doubt = check_unpinned_encoders(fits, features.tables.keys())
        known = {name: identity for name, identity in features.origin.encoders.items() if name not in in_doubt}
        pin_origin(self.journal, features.origin.model_copy(update={"encoders": known}))
        return fits

    def _fill_cache(
        self, clips: pd.DataFrame, extractions: Sequence[Extraction], most_seconds: float
    ) -> tuple[ClipCache, FeatureOrigin]:
        try:
            origin = origin_for(self.journal.record, extractions, lambda: self._cluster.devices.precision())
            self.journal.doing(f"Checking {len(clips):,} clips against the cache")
            cache = ClipCache(clips, extractions, self.home, origin)
        except WeightsUnavailable as error:
            raise PlatformError(str(error)) from error
        if batches := cache.missing_batches():
            resources, started = self._cluster.devices.for_preparation(batches), time.monotonic()
            if math.isinf(most_seconds):
                self._warn_if_over_budget(batches, resources)
            # Preparation and training take turns with the devices. Workers start again when they are next needed.
            if self._pool:
                self._pool.make_way(on_gpus=resources.gpus > 0)
            fill(batches, self._cluster.files, self.journal.doing, resources, most_seconds)
            decoded = counted(sum(batch.size for batch in batches), "clip")
            self.journal.note(f"Decoded {decoded} into the cache in {time.monotonic() - started:.0f} s.")
        return cache, origin

    def _warn_if_over_budget(self, batches: Sequence[Batch], resources: Resources) -> None:
        """For preparation that a new search cannot do without."""
        record = self.journal.record
        if record.trials or record.opened is None or (budget := record.opened.budget.seconds) is None:
            return
        expected = resources.expected_seconds(batches)
        if (total := self.journal.elapsed() + expected + _SHORTEST_SEARCH_SECONDS) > budget:
            self.journal.note(
                f"The budget of {budget:.0f} s cannot be met: preparing the clips takes about {expected:.0f} s, and "
                f"the search at least {total:.0f} s in all. `platform prepare` fills the cache outside any budget."
            )

    def open_pool(self) -> WorkerPool:
        if self._pool is None:
            self._pool = WorkerPool(self._cluster.files, self._cluster.devices, self.journal)
            self._cluster.callback(self._pool.close)
        return self._pool


def _ending(error: BaseException) -> events.Event:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return events.Closed(outcome="stopped")
    return events.Withdrawn() if isinstance(error, Refused) else events.Closed(outcome="failed", reason=str(error))
