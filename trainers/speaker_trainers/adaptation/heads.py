"""New linear heads for one task, and how far the old model is trusted beside them.

An adapted task's output is `trust * old + (1 - trust) * fresh`. The fresh head learns the new speakers' labels. For a
number, `old` also gets a correction: a second head that learns the old model's errors on them.

Heads are ridge regressions, solved over rows, since a few speakers give far fewer rows than there are features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.linalg
import torch

from speaker_trainers.adaptation.examples import ROWS_PER_CLIP
from speaker_trainers.models.heads import read_head
from speaker_trainers.tasks.metrics import blending_loss
from speaker_trainers.tasks.targets import LOGIT_PER_CLASS, Target

FOLDS = 5
TRUSTS = (0.0, 0.5, 1.0)
# Against a kernel whose diagonal is about 1.
_PENALTIES = (0.03, 1.0)
# Heads learn nothing under it, so with full trust the old model is as it was.
_ENDLESS_PENALTY = 1e12
# Added to the kernel, it is an intercept that is hardly penalised.
_INTERCEPT = 100.0
FRESH, CORRECTION = "fresh", "correction"


@dataclass(frozen=True)
class Head:
    """A linear head, as a weighted sum of the rows that it was fitted to."""

    target: Target
    scale: str
    rows: np.ndarray
    # [rows, outputs].
    coefficients: np.ndarray

    def weight_and_bias(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As a linear layer over the standardised inputs that the kernel was made of."""
        return self.coefficients.T @ standard[self.rows] / standard.shape[1], self.coefficients.sum(axis=0) * _INTERCEPT


@dataclass(frozen=True)
class AdaptedTask:
    """One task's new heads, by the names FRESH and CORRECTION."""

    # The old model's, with the new speakers' baseline and a range that takes in their labels.
    target: Target
    trust: float
    penalty: float
    heads: dict[str, Head]


def kernel_of(standard: np.ndarray) -> np.ndarray:
    return (standard @ standard.T).astype(float) / standard.shape[1] + _INTERCEPT


def head_shares(trust: float) -> dict[str, float]:
    return {FRESH: 1 - trust, CORRECTION: trust}


class TaskAdapter:
    """Fits one task to any of the labelled clips, and cross-validates doing so.

    `kernel` and the old model's outputs `before` have ROWS_PER_CLIP rows for each clip. `truth` and `speakers` have one
    entry for each labelled clip, and the labelled clips come first. Any clips after them are unlabelled.
    """

    def __init__(
        self, kernel: np.ndarray, target: Target, before: np.ndarray, truth: np.ndarray, speakers: np.ndarray
    ) -> None:
        self._kernel, self._target, self._before = kernel, target, before
        self._truth, self._speakers = truth, speakers
        self.labelled = np.flatnonzero(~np.isnan(truth))
        self._unlabelled = np.arange(len(truth), len(kernel) // ROWS_PER_CLIP)

    def fit(self, clips: np.ndarray, *, pseudo_labels: bool, trusts: Sequence[float] = TRUSTS) -> AdaptedTask:
        """With `pseudo_labels`, heads that were fitted to `clips` are the teacher of those that are returned.

        The teacher labels each unlabelled clip as it was recorded, and the student learns that label for its views too.
        Without the views, a linear student would come out exactly as its teacher.
        """
        labels = self._truth[clips]
        trust, penalty = self._best_settings(clips, trusts)
        heads = self._heads(clips, labels, np.ones(len(clips)), penalty)
        teacher = AdaptedTask(self._widened_target(labels), trust, penalty, heads)
        if not pseudo_labels:
            return teacher
        guesses = self._target.decide(self.outputs(teacher, self._unlabelled * ROWS_PER_CLIP))
        # Guesses never outweigh true labels.
        weights = np.concatenate([np.ones(len(clips)), np.full(len(guesses), min(1, len(clips) / len(guesses)))])
        clips, labels = np.concatenate([clips, self._unlabelled]), np.concatenate([labels, guesses])
        return replace(teacher, heads=self._heads(clips, labels, weights, penalty))

    def outputs(self, adapted: AdaptedTask, rows: np.ndarray) -> np.ndarray:
        """What the adapted model gives for these rows."""
        of_heads = {
            name: _read(self._kernel[np.ix_(rows, head.rows)] @ head.coefficients, head.target, head.scale)
            for name, head in adapted.heads.items()
        }
        return adapted.target.within_range(self._blended(of_heads, adapted.trust, rows))

    def cross_validate(self, *, pseudo_labels: bool, trusts: Sequence[float] = TRUSTS) -> np.ndarray:
        """Outputs for the labelled clips' rows, each from a fit that neither learned nor chose on its speaker.

        Rows of clips that lack this task's label keep the old model's outputs.
        """
        outputs = self._before[: len(self._truth) * ROWS_PER_CLIP].copy()
        speakers = self._speakers[self.labelled]
        by_label = pd.Series(self._truth[self.labelled]).groupby(speakers).first().sort_values(kind="stable").index
        for fold in range(FOLDS):
            is_held_out = np.isin(speakers, by_label[fold::FOLDS])
            adapted = self.fit(self.labelled[~is_held_out], pseudo_labels=pseudo_labels, trusts=trusts)
            rows = _rows_of(self.labelled[is_held_out])
            outputs[rows] = self.outputs(adapted, rows)
        return outputs

    def _best_settings(self, clips: np.ndarray, trusts: Sequence[float]) -> tuple[float, float]:
        """The trust and penalty that do best on the clips as recorded, leaving out one speaker at a time."""
        rows, labels = _rows_of(clips), self._truth[clips]
        speakers = self._speakers[clips].repeat(ROWS_PER_CLIP)
        losses = {}
        if 1.0 in trusts:
            losses[1.0, _ENDLESS_PENALTY] = blending_loss(self._target, labels, self._before[clips * ROWS_PER_CLIP])
        for penalty in _PENALTIES:
            inverse = np.linalg.inv(self._kernel[np.ix_(rows, rows)] + penalty * np.eye(len(rows)))
            of_heads = {
                name: _read(_left_out(inverse, values, speakers), target, scale)
                for name, (target, scale, values) in self._what_heads_learn(rows, labels).items()
            }
            for trust in trusts:
                outputs = self._blended(of_heads, trust, rows)[::ROWS_PER_CLIP]
                losses[trust, penalty] = blending_loss(self._target, labels, outputs)
        return min(losses, key=losses.__getitem__)

    def _heads(self, clips: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float) -> dict[str, Head]:
        rows = _rows_of(clips)
        penalised = self._kernel[np.ix_(rows, rows)] + np.diag(penalty / weights.repeat(ROWS_PER_CLIP))
        factors = scipy.linalg.cho_factor(penalised)
        return {
            name: Head(target, scale, rows, scipy.linalg.cho_solve(factors, values))
            for name, (target, scale, values) in self._what_heads_learn(rows, labels).items()
        }

    def _what_heads_learn(self, rows: np.ndarray, labels: np.ndarray) -> dict[str, tuple[Target, str, np.ndarray]]:
        """For each head: its target, its scale, and [rows, outputs] of values. `labels` has one for each clip."""
        labels = labels.repeat(ROWS_PER_CLIP)
        if count := len(self._target.classes):
            return {FRESH: (self._target, "standard", np.eye(count)[labels.astype(int)] * LOGIT_PER_CLASS * count)}
        fresh, scale = Target.fit(pd.Series(labels)), "log" if labels.min() > 0 else "standard"
        errors = labels - self._before[rows, 0]
        # Centred on 0, so that a head that has learned nothing corrects nothing.
        correction = replace(Target.fit(pd.Series(np.append(errors, 0.0))), mean=0.0)
        return {
            FRESH: (fresh, scale, fresh.scaled(labels, scale)[:, None]),
            CORRECTION: (correction, "standard", correction.scaled(errors, "standard")[:, None]),
        }

    def _blended(self, of_heads: dict[str, np.ndarray], trust: float, rows: np.ndarray) -> np.ndarray:
        shares = head_shares(trust)
        return trust * self._before[rows] + sum(shares[name] * outputs for name, outputs in of_heads.items())

    def _widened_target(self, labels: np.ndarray) -> Target:
        old = self._target
        if old.classes:
            return replace(old, baseline=float(np.bincount(labels.astype(int)).argmax()))
        new = Target.fit(pd.Series(labels))
        return replace(new, lowest=min(old.lowest, new.lowest), highest=max(old.highest, new.highest))


def _rows_of(clips: np.ndarray) -> np.ndarray:
    return (clips[:, None] * ROWS_PER_CLIP + np.arange(ROWS_PER_CLIP)).ravel()


def _read(head: np.ndarray, target: Target, scale: str) -> np.ndarray:
    return read_head(torch.from_numpy(head), target, scale).numpy()


def _left_out(inverse: np.ndarray, values: np.ndarray, speakers: np.ndarray) -> np.ndarray:
    """Exactly what ridge regression predicts for each row when fitted without its speaker, from one fit to all.

    `inverse` is that of the penalised kernel.
    """
    coefficients, predicted = inverse @ values, values.copy()
    for rows in pd.Series(speakers).groupby(speakers).indices.values():
        predicted[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], coefficients[rows])
    return predicted
