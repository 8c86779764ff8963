"""The one way to train: a trial's config on given rows, for trials, cross-validation folds and refits alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from speaker_platform.errors import PlatformError
from speaker_platform.files import read_sealed
from speaker_platform.record.journal import Journal
from speaker_platform.record.state import TrialRecord
from speaker_platform.search.folds import Folds
from speaker_platform.search.model_size import encoder_bytes
from speaker_platform.search.trials.stage import derive_seed
from speaker_platform.search.workers.direct import predict_all, train_all
from speaker_platform.search.workers.messages import Assignment
from speaker_platform.search.workers.pool import WorkerPool
from speaker_platform.spaces.plan import SearchPlan
from speaker_trainers.config import TrialConfig
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.training.job import Fold, Job

FOLDS = 5
Outputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Fit:
    """A trial's config trained on `rows`: `own` as in the search, `foldN`, or `all` training and validation rows."""

    trial: int
    rows: str = "own"
    repeat: int = 0

    @property
    def name(self) -> str:
        return str(self.trial) if self == Fit(self.trial) else f"{self.trial}-{self.rows}-{self.repeat}"

    @classmethod
    def named(cls, name: str) -> "Fit":
        trial, rows, repeat = name.split("-") if "-" in name else (name, "own", "0")
        return cls(int(trial), rows, int(repeat))


class Fits:
    """Trains and scores a search's fits on its workers, and finds their stored weights."""

    def __init__(self, journal: Journal, folds: Folds, plan: SearchPlan, open_pool: Callable[[], WorkerPool]) -> None:
        self.journal, self.folds, self._plan, self._open_pool = journal, folds, plan, open_pool
        self._trials = journal.record.trials
        self._folds: dict[str, Fold] = {}
        self._references: dict[int, Any] = {}

    @property
    def pool(self) -> WorkerPool:
        return self._open_pool()

    def is_subset(self, stage: str) -> bool:
        return len(self._stage_fold(stage).train) < len(self.folds.train)

    def assignment(self, fit: Fit) -> Assignment:
        trial, fold, folder = self._trials[fit.trial], self._fold(fit), self.journal.folder
        seed = derive_seed(trial.start.seed, fit.repeat) if fit.repeat else trial.start.seed
        if id(fold) not in self._references:
            self._references[id(fold)] = ray.put(fold)
        inherited = None if trial.start.inherits is None else folder.fit(trial.start.inherits).weights
        config, cap = self._config(fit), self.journal.record.settings.max_model_bytes
        job = Job(config, seed, trial.objective, max_bytes=cap and cap - encoder_bytes(config.extractions()))
        return Assignment(job, self._references[id(fold)], folder.fit(fit.name), inherited)

    def description(self, fit: Fit) -> ModelDescription:
        config, targets = self._config(fit), self._fold(fit).targets
        return ModelDescription(
            config=config,
            targets={task: targets[task] for task in config.tasks},
            feature_origin=self.journal.record.feature_origin,
        )

    def weights(self, fit: Fit) -> bytes | None:
        return read_sealed(self.journal.folder.fit(fit.name).weights)

    def ensure(self, fits: Sequence[Fit], doing: str, give_up: Callable[[], bool] = lambda: False) -> dict[Fit, str]:
        """Trains those whose weights are missing or damaged. Returns why for each that still has none."""
        missing = [fit for fit in dict.fromkeys(fits) if self.weights(fit) is None]
        if not missing:
            return {}
        inherited = (self._trials[fit.trial].start.inherits for fit in missing)
        self.ensure([Fit(number) for number in inherited if number is not None], doing)

        def announce(done: int) -> None:
            self.journal.doing(f"{doing}: {done} of {len(missing)}")

        announce(0)
        failures = train_all(self.pool, [self.assignment(fit) for fit in missing], on_end=announce, give_up=give_up)
        return {missing[position]: reason for position, reason in failures.items()}

    def require(self, fits: Sequence[Fit], doing: str) -> None:
        for fit, reason in self.ensure(fits, doing).items():
            raise PlatformError(f"trial {fit.trial} failed when it was trained again: {reason}")

    def outputs(self, requests: Sequence[tuple[Fit, np.ndarray]], pool: WorkerPool | None = None) -> list[Outputs]:
        """For rows of this corpus, unless another's pool is given. Each clip is scored on its own."""
        arguments = [(self.description(fit), self.journal.folder.fit(fit.name).weights, rows) for fit, rows in requests]
        return predict_all(pool or self.pool, arguments)

    def _config(self, fit: Fit) -> TrialConfig:
        trial = self._trials[fit.trial]
        config = TrialConfig.model_validate(trial.start.config)
        return config if fit.rows == "own" else _without_validation(config, trial)

    def _fold(self, fit: Fit) -> Fold:
        if fit.rows == "own":
            return self._stage_fold(self._trials[fit.trial].start.stage)
        if fit.rows not in self._folds:
            rows = self.folds.development
            if fit.rows != "all":
                rows = np.setdiff1d(rows, self.folds.cross_validation(FOLDS)[int(fit.rows.removeprefix("fold"))])
            self._folds[fit.rows] = self.folds.fold(rows)
        return self._folds[fit.rows]

    def _stage_fold(self, stage: str) -> Fold:
        subset = self._plan.stage(stage).subset
        if (key := f"subset {subset}") not in self._folds:
            self._folds[key] = self.folds.fold(*self.folds.stage_rows(subset))
        return self._folds[key]


def _without_validation(config: TrialConfig, trial: TrialRecord) -> TrialConfig:
    """With no rows to choose an epoch on, a repeat trains as long as served the trial."""
    epochs = len(trial.curve) if config.training.schedule == "one_cycle" else (trial.best_epoch or 0) + 1
    return config.model_copy(update={"training": config.training.model_copy(update={"epochs": epochs})})
