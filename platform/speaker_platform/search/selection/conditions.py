"""Scores a model on views of its held-out speakers' clips, and learns from them how its doubt depends on length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from speaker_platform.record.events import Chosen, ConditionScores
from speaker_platform.record.fits import Fit
from speaker_platform.search.features import Features
from speaker_platform.search.fits import Fits
from speaker_platform.search.selection.blending import HeldOut, Shares
from speaker_trainers.config.audio import VIEWS, View
from speaker_trainers.inference.calibration import Calibration, coverage, interpret, with_lengths
from speaker_trainers.inference.ensemble import Outputs, blend
from speaker_trainers.tasks.metrics import all_metrics
from speaker_trainers.training.job import VIEW_OUTPUTS, VIEWED_ROWS

_CONDITIONS: dict[View | None, str] = {
    None: "As recorded",
    "short": "Short",
    "noisy": "In noise",
    "babble": "In babble",
    "reverberant": "Reverberant",
    "telephone": "By telephone",
}
# Enough to tell scores apart, and few enough to take seconds.
_MOST_CLIPS = 3000


@dataclass(frozen=True)
class _Condition:
    """One view of the sampled clips: each candidate's outputs, and each clip's seconds of speech."""

    outputs: Mapping[int, Outputs]
    seconds: np.ndarray

    def blended(self, shares: Shares) -> Outputs:
        return blend([self.outputs[trial] for trial in shares], list(shares.values()))


class HeldOutViews:
    """Some trials' outputs for the views of held-out clips. The views are those that the cache holds for training.

    Each clip's views are scored by the fit that held its speaker out, which has therefore heard none of them.
    """

    def __init__(
        self, fits: Fits, held_out: HeldOut, trial_fits: Mapping[int, Sequence[Fit]], places: np.ndarray
    ) -> None:
        """`trial_fits` are the fits behind `held_out`, of trials that learned from views. See `viewed_places`."""
        rows, self._trials = held_out.rows[places], set(trial_fits)
        self._targets, self._speakers = held_out.targets, fits.folds.speakers[rows]
        self._truth = {task: truth[places] for task, truth in held_out.truth.items()}
        duration = fits.config(next(iter(trial_fits.values()))[0]).duration_extraction

        recorded = {trial: _taken(held_out.outputs[trial], places) for trial in trial_fits}
        self._conditions: dict[View | None, _Condition] = {
            None: _Condition(recorded, fits.features.speech_seconds(duration, rows))
        }
        for view, outputs in _outputs_of_views(fits, trial_fits, rows).items():
            self._conditions[view] = _Condition(outputs, fits.features.speech_seconds(duration, rows, view))

    def covers(self, shares: Shares) -> bool:
        return self._trials.issuperset(shares)

    def with_lengths(self, shares: Shares, calibration: Mapping[str, Calibration]) -> dict[str, dict[str, Any]]:
        """The calibration of whole clips, extended to less speech by the short views."""
        short, usual_seconds = self._conditions["short"], float(np.median(self._conditions[None].seconds))
        outputs = short.blended(shares)
        return {
            task: with_lengths(
                target,
                calibration[task],
                outputs[task],
                self._truth[task],
                self._speakers,
                seconds=short.seconds,
                usual_seconds=usual_seconds,
            )
            for task, target in self._targets.items()
        }

    def scores(self, shares: Shares, calibration: Mapping[str, Calibration]) -> list[ConditionScores]:
        table = []
        for view, condition in self._conditions.items():
            outputs = condition.blended(shares)
            predicted = {task: target.decide(outputs[task]) for task, target in self._targets.items()}
            intervals = {
                task: interpret(target, calibration[task], outputs[task], condition.seconds).detail
                for task, target in self._targets.items()
                if not target.classes
            }
            scores = ConditionScores(
                condition=_CONDITIONS[view],
                clips=len(condition.seconds),
                speech_seconds=round(float(np.median(condition.seconds)), 2),
                metrics=all_metrics(self._targets, self._truth, predicted),
                coverage={task: coverage(each, self._truth[task]) for task, each in intervals.items()},
            )
            table.append(scores)
        return table


def viewed_places(fits: Fits, held_out: HeldOut, trial_fits: Mapping[int, Sequence[Fit]]) -> np.ndarray:
    """Among the held-out rows, a sample of those whose views all these trials can be scored on."""
    rows = fits.features.with_views(held_out.rows)
    for fit, *_ in trial_fits.values():
        # Which clips have views can change a little between runs, as when an unusable file is deleted.
        if fits.data(fit).is_every_fold and (stored := fits.stored_outputs(fit)):
            rows = np.intersect1d(rows, stored[VIEWED_ROWS])
    places = np.flatnonzero(np.isin(held_out.rows, rows))
    return places[:: len(places) // _MOST_CLIPS + 1]


def speech_seconds(fits: Fits, model: Chosen, features: Features, rows: np.ndarray) -> np.ndarray | None:
    """Of these rows of `features`, if the model's calibration depends on them."""
    if not model.conditions:
        return None
    return features.speech_seconds(fits.config(model.members[0].as_fit()).duration_extraction, rows)


def _outputs_of_views(
    fits: Fits, trial_fits: Mapping[int, Sequence[Fit]], rows: np.ndarray
) -> dict[View, dict[int, Outputs]]:
    """By view and then by trial. Each fit is asked once, for all the views of the `rows` that it held out."""
    by_view: dict[View, dict[int, Outputs]] = {view: {} for view in VIEWS}
    with_weights = {trial: own for trial, own in trial_fits.items() if not fits.data(own[0]).is_every_fold}
    for trial, (fit, *_) in trial_fits.items():
        if trial not in with_weights:
            for view, outputs in zip(VIEWS, _stored_views(fits, fit, rows), strict=True):
                by_view[view][trial] = outputs
    every_fit = [fit for each in with_weights.values() for fit in each]
    # The places in [views, rows], flattened, that each fit answers.
    places = {fit: np.flatnonzero(np.tile(np.isin(rows, fits.held_out_rows(fit)), len(VIEWS))) for fit in every_fit}
    answers = dict(zip(places, fits.outputs(list(places.items()), fits.features.of_views(rows)), strict=True))
    for trial, own in with_weights.items():
        joined = {task: np.concatenate([answers[fit][task] for fit in own]) for task in answers[own[0]]}
        order = np.concatenate([places[fit] for fit in own]).argsort().reshape(len(VIEWS), len(rows))
        for view, of_view in zip(VIEWS, order, strict=True):
            by_view[view][trial] = _taken(joined, of_view)
    return by_view


def _stored_views(fits: Fits, fit: Fit, rows: np.ndarray) -> list[Outputs]:
    """A cross-validation stores its outputs for each view of its held-out rows, of which `rows` are some in order."""
    stored = fits.stored_outputs(fit)
    assert stored, "its outputs for the clips themselves have just been read"
    is_wanted = np.isin(stored[VIEWED_ROWS], rows)
    by_task = {task: stored[VIEW_OUTPUTS + task][:, is_wanted].astype(float) for task in fits.config(fit).tasks}
    return [{task: values[number] for task, values in by_task.items()} for number in range(len(VIEWS))]


def _taken(outputs: Outputs, places: np.ndarray) -> Outputs:
    return {task: values[places] for task, values in outputs.items()}
