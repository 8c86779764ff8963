"""Rows and labels for training. Nothing here ever reads a test row's label."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from speaker_platform.corpora.corpus import SEGMENT_COLUMNS, Corpus
from speaker_platform.record.fits import FOLDS, FitData
from speaker_trainers.tasks.targets import Target
from speaker_trainers.training.job import FitRows

_FEWEST_SPEAKERS_FOR_FOLDS = 2 * FOLDS


class Folds:
    """Divides a corpus's row numbers for training: as its split does, into subsets, or into folds by speaker."""

    def __init__(self, corpus: Corpus) -> None:
        clips = corpus.clips
        self.train, self.validation, self.test = (
            np.flatnonzero(clips["split"] == split) for split in ("train", "validation", "test")
        )
        self.development = np.flatnonzero(clips["split"] != "test")
        # Where each row's audio is now.
        self.recordings = clips[["utterance", "path", *SEGMENT_COLUMNS, "seconds"]]
        self.speakers = pd.factorize(clips["speaker"], sort=True)[0]
        speakers = self.count_speakers(self.development)
        self.can_cross_validate = corpus.unseen_speakers and speakers >= _FEWEST_SPEAKERS_FOR_FOLDS
        self._seed = corpus.request.split_seed
        self._labels = corpus.labels.iloc[self.development].reindex(clips.index)
        self._strata = np.zeros(len(clips), int)
        known = clips.iloc[self.development]
        self._strata[self.development] = known.groupby(["accent", "gender"], dropna=False).ngroup()
        # Every fold knows the same classes in the same order, so that their outputs can be averaged.
        self.classes = {task: Target.fit(self._labels[task].iloc[self.train]).classes for task in corpus.tasks}
        self._described: dict[FitData, FitRows] = {}

    def targets(self, rows: np.ndarray) -> dict[str, Target]:
        targets = {}
        for task, classes in self.classes.items():
            labels = self._labels[task].iloc[rows]
            if labels.isna().all():
                labels = self._labels[task].iloc[self.train]
            target = Target.fit(labels[labels.isin(classes)] if classes else labels)
            if classes:
                target = replace(target, classes=classes, baseline=classes.index(target.classes[int(target.baseline)]))
            targets[task] = target
        return targets

    def fold(self, train: np.ndarray, validation: np.ndarray | None = None) -> FitRows:
        validation = train[:0] if validation is None else validation
        targets, visible = self.targets(train), np.concatenate([train, validation])
        labels = {task: np.full(len(self.speakers), np.nan) for task in targets}
        for task, target in targets.items():
            labels[task][visible] = target.encode(self._labels[task].iloc[visible])
        return FitRows(train, validation, targets, labels, speakers=self.speakers, strata=self._strata)

    def described_by(self, data: FitData) -> FitRows:
        """The rows and labels that a description stands for. The same description always gives the same rows."""
        if data not in self._described:
            self._described[data] = self._every_fold() if data.is_every_fold else self.fold(*self._rows(data))
        return self._described[data]

    def held_out_by(self, data: FitData) -> np.ndarray:
        """The development rows that a fit on `data` can be judged on: its fold's, or its validation rows."""
        if data.is_every_fold:
            return np.concatenate(self._folds_by_speaker)
        if data.held_out_fold is None:
            return self.described_by(data).validation
        return self._folds_by_speaker[data.held_out_fold]

    @cached_property
    def _folds_by_speaker(self) -> list[np.ndarray]:
        return self.cross_validation(FOLDS)

    def _every_fold(self) -> FitRows:
        folds = (self.fold(np.setdiff1d(self.development, held_out), held_out) for held_out in self._folds_by_speaker)
        return replace(self.fold(self.train, self.validation), folds=tuple(folds))

    def _rows(self, data: FitData) -> tuple[np.ndarray, np.ndarray]:
        if data.speakers == "training":
            train, validation = self.train, self.validation
        else:
            train, validation = self.development, self.validation[:0]
        if data.held_out_fold is not None:
            train = np.setdiff1d(train, self._folds_by_speaker[data.held_out_fold])
        if data.share < 1:
            speakers = np.random.default_rng(self._seed).permutation(np.unique(self.speakers[train]))
            train = train[np.isin(self.speakers[train], speakers[: math.ceil(data.share * len(speakers))])]
        if data.most_training_clips:
            train = self.sample(train, data.most_training_clips)
        if data.most_validation_clips and len(validation):
            validation = self.sample(validation, data.most_validation_clips)
        return train, validation

    def sample(self, rows: np.ndarray, size: int) -> np.ndarray:
        """Spread over as many speakers as possible, with a labelled clip for every task."""
        shuffled = np.random.default_rng(self._seed).permutation(rows)
        turns = pd.Series(self.speakers[shuffled]).groupby(self.speakers[shuffled]).cumcount().to_numpy(copy=True)
        turns[self._labels.iloc[shuffled].notna().to_numpy().argmax(axis=0)] = -1
        return np.sort(shuffled[np.argsort(turns, kind="stable")[: max(size, int((turns < 0).sum()))]])

    def cross_validation(self, count: int) -> list[np.ndarray]:
        """The held-out rows of each fold: whole speakers, dealt out in the order of their labels."""
        first_labels = self._labels.iloc[self.development].groupby(self.speakers[self.development]).first()
        shuffled = first_labels.sample(frac=1, random_state=self._seed % 2**32)
        classes_first = sorted(self.classes, key=lambda task: len(self.classes[task]) or np.inf)
        order = shuffled.sort_values(classes_first, kind="stable").index.to_numpy()
        return [self.development[np.isin(self.speakers[self.development], order[n::count])] for n in range(count)]

    def count_speakers(self, rows: np.ndarray) -> int:
        return len(np.unique(self.speakers[rows]))
