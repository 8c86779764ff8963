"""The one way to train: a config on described data, for trials, cross-validation folds and refits alike."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
import safetensors.numpy

from speaker_platform.errors import PlatformError
from speaker_platform.files import read_sealed
from speaker_platform.record import events
from speaker_platform.record.fits import Fit, FitData
from speaker_platform.record.journal import Journal
from speaker_platform.record.state import OUT_OF_TIME
from speaker_platform.search.features import Features
from speaker_platform.search.folds import Folds
from speaker_platform.search.measuring import measure_encoders
from speaker_platform.search.scheduler import Ending, FitSource, Scheduler
from speaker_platform.search.trials.stage import derive_seed, stage_data
from speaker_platform.search.workers.messages import Assignment, Scoring, Timing
from speaker_platform.search.workers.pool import WorkerPool
from speaker_platform.spaces.plan import SearchPlan
from speaker_trainers.config import TrialConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.tasks.constraints import Latency
from speaker_trainers.training.job import FitRows, Job

Outputs = dict[str, np.ndarray]


def _never() -> bool:
    return False


class Fits:
    """Trains and scores a search's fits on its workers, and finds what they stored.

    A fit's result follows from its description, so one whose files are whole is never trained again, and one whose
    files are lost can be.
    """

    def __init__(
        self, journal: Journal, folds: Folds, features: Features, plan: SearchPlan, open_pool: Callable[[], WorkerPool]
    ) -> None:
        """`folds` and `features` are of the search's own corpus."""
        self.journal, self.folds, self._plan, self._open_pool = journal, folds, plan, open_pool
        self.features = features
        self._trials = journal.record.trials
        self._corpora: dict[tuple[str, str], tuple[Folds, Features]] = {}
        self._fold_references: dict[FitData, Any] = {}
        self.add_corpus(folds, features)

    @property
    def pool(self) -> WorkerPool:
        return self._open_pool()

    def add_corpus(self, folds: Folds, features: Features, *, corpus: str = "", labelled_by: str = "") -> None:
        """Lets fits train on the clips and labels that a FitData with this `corpus` and `labelled_by` means."""
        self._corpora[corpus, labelled_by] = (folds, features)

    def data(self, fit: Fit) -> FitData:
        start = self._trials[fit.trial].start
        return fit.data or start.data or stage_data(self._plan.stage(start.stage))

    def fold(self, fit: Fit) -> FitRows:
        folds, _ = self._corpus_of(fit)
        return folds.described_by(self.data(fit))

    def held_out_rows(self, fit: Fit) -> np.ndarray:
        folds, _ = self._corpus_of(fit)
        return folds.held_out_by(self.data(fit))

    def is_subset(self, data: FitData) -> bool:
        """Whether it leaves out any of the search's training rows."""
        return len(self.folds.described_by(data).train) < len(self.folds.train)

    def config(self, fit: Fit) -> TrialConfig:
        if fit.config is not None:
            return TrialConfig.model_validate(fit.config)
        trial = self._trials[fit.trial]
        data = self.data(fit)
        return trial.config if data.speakers == "training" or data.is_every_fold else trial.config_for_refit()

    def description(self, fit: Fit) -> ModelDescription:
        config, targets = self.config(fit), self.fold(fit).targets
        return ModelDescription(
            config=config,
            targets={task: targets[task] for task in config.tasks},
            feature_origin=self.journal.record.feature_origin,
        )

    def assignment(self, fit: Fit, *, keeps_weights: bool = True) -> Assignment:
        """Without `keeps_weights`, the worker stores the fit's outputs for its held-out rows instead."""
        start, settings, folder = self._trials[fit.trial].start, self.journal.record.settings, self.journal.folder
        config, data, (_, features) = self.config(fit), self.data(fit), self._corpus_of(fit)
        if data not in self._fold_references:
            self._fold_references[data] = ray.put(self.fold(fit))
        seed = derive_seed(start.seed, fit.repeat) if fit.repeat else start.seed
        job = Job(config, seed, settings.objective.for_tasks(config.tasks))
        latency = self._trials[fit.trial].latency
        # Weights that are not kept never become a model.
        if keeps_weights and settings.constraints:
            measurements = replace(measure_encoders(config.extractions()), timing=latency or Latency())
            job = replace(job, constraints=settings.constraints, measurements=measurements)
        # Only once, or a trial just within the cap could be over it when it is trained again.
        is_timed = settings.times_every_trial and latency is None and fit == self._trials[fit.trial].fit
        parent = self._parent(fit)
        return Assignment(
            job=job,
            fold=self._fold_references[data],
            features=features.key,
            files=folder.fit(fit.name),
            initial_weights=folder.fit(parent.name).weights if parent else None,
            scoring=None if keeps_weights else Scoring(self.description(fit), self.held_out_rows(fit)),
            timing=self.timing(fit.trial) if is_timed else None,
        )

    def timing(self, trial: int) -> Timing:
        description = self.description(Fit(trial=trial))
        widths = [self.features.tables[each].width for each in description.config.extractions()]
        return Timing(description, widths, self.journal.record.known_latencies)

    def weights(self, fit: Fit) -> bytes | None:
        return read_sealed(self.journal.folder.fit(fit.name).weights)

    def ensure(self, fits: Sequence[Fit], doing: str, give_up: Callable[[], bool] = _never) -> dict[Fit, str]:
        """Trains those whose weights are missing or damaged. Returns why for each that still has none."""
        missing = [fit for fit in dict.fromkeys(fits) if self.weights(fit) is None]
        return self._train(missing, doing, give_up, keeps_weights=True)

    def require(self, fits: Sequence[Fit], doing: str) -> None:
        """As `ensure`, but raises PlatformError if any fails."""
        for fit, reason in self.ensure(fits, doing).items():
            raise PlatformError(f"trial {fit.trial} failed when it was trained again: {reason}")

    def held_out_outputs(
        self, fits: Sequence[Fit], doing: str, give_up: Callable[[], bool] = _never
    ) -> tuple[dict[Fit, Outputs], dict[Fit, str]]:
        """Each fit's outputs for its `held_out_rows`, and the reason for each that has none.

        Only the outputs are stored, not the weights. Fits whose outputs are stored already are not trained again.
        """
        missing = [fit for fit in dict.fromkeys(fits) if self.stored_outputs(fit) is None]
        failures = self._train(missing, doing, give_up, keeps_weights=False)
        return {fit: outputs for fit in fits if (outputs := self.stored_outputs(fit))}, failures

    def stored_outputs(self, fit: Fit) -> Outputs | None:
        """What `held_out_outputs` has stored for it, unless that is missing or damaged."""
        content = read_sealed(self.journal.folder.fit(fit.name).outputs)
        return None if content is None else safetensors.numpy.load(content)

    def outputs(self, requests: Sequence[tuple[Fit, np.ndarray]], features: Features | None = None) -> list[Outputs]:
        """From stored weights, for rows of `features`: by default, of the fit's own corpus. Each clip stands alone."""
        pool, questions = self.pool, []
        for fit, rows in requests:
            tables = features or self._corpus_of(fit)[1]
            weights = self.journal.folder.fit(fit.name).weights
            questions.append((Scoring(self.description(fit), rows), weights, tables.key))
        return pool.predict(questions)

    def _corpus_of(self, fit: Fit) -> tuple[Folds, Features]:
        data = self.data(fit)
        return self._corpora[data.corpus, data.labelled_by]

    def _parent(self, fit: Fit) -> Fit | None:
        """Whose weights it starts from. They need not suit another config, so that starts afresh."""
        number = self._trials[fit.trial].start.inherits
        return None if number is None or fit.config is not None else Fit(trial=number)

    def _train(
        self, fits: Sequence[Fit], doing: str, give_up: Callable[[], bool], *, keeps_weights: bool
    ) -> dict[Fit, str]:
        if not fits:
            return {}
        self.ensure([parent for fit in fits if (parent := self._parent(fit))], doing)
        source = _ListedFits(fits, self.journal, doing)
        assignment = partial(self.assignment, keeps_weights=keeps_weights)
        Scheduler(self.pool, source, assignment, self.journal.elapsed).run(give_up)
        return source.failures


class _ListedFits(FitSource):
    """Fits that are known beforehand, trained in order. The journal gets each one's end, and a count for the user."""

    def __init__(self, fits: Sequence[Fit], journal: Journal, doing: str) -> None:
        self._waiting, self._journal, self._doing = deque(fits), journal, doing
        self._ended, self._total = 0, len(fits)
        # Why each is not complete. For one that never ends, the scheduler was told to give up.
        self.failures = dict.fromkeys(fits, OUT_OF_TIME)
        self._show_count()

    def fits_left(self) -> int:
        return len(self._waiting)

    def has_next(self) -> bool:
        return bool(self._waiting)

    def next_fit(self) -> Fit:
        return self._waiting.popleft()

    def on_end(self, fit: Fit, ending: Ending) -> None:
        if ending.state == "complete":
            del self.failures[fit]
        else:
            self.failures[fit] = ending.reason
        self._journal.append(events.FitEnded(fit=fit, failure=ending.reason, seconds=ending.seconds))
        self._ended += 1
        self._show_count()

    def _show_count(self) -> None:
        self._journal.doing(f"{self._doing}: {self._ended} of {self._total}")
