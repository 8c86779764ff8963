"""Chooses a search's models on held-out speakers. Test rows play no part."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import numpy as np

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.text import counted
from speaker_platform.record import events
from speaker_platform.record.fits import FOLDS, Fit, FitData
from speaker_platform.record.state import TrialRecord, gaps_to_leader
from speaker_platform.reports.scores import prediction_table, write_table
from speaker_platform.search.fits import Fits
from speaker_platform.search.measuring import measure_model
from speaker_platform.search.selection.blending import MOST_MEMBERS, HeldOut, Shares
from speaker_platform.search.selection.conditions import HeldOutViews, speech_seconds, viewed_places
from speaker_platform.search.selection.finalists import (
    FINAL_SHARE,
    MOST_FINALISTS,
    MOST_SEEDS,
    TRIALS_PER_FINALIST,
    Finalists,
    affordable,
    fold_fits,
    in_order_of_promise,
    refit,
    refit_seconds,
)
from speaker_trainers.inference.calibration import CLEAN_COVERAGE, COVERAGE, calibrate
from speaker_trainers.inference.ensemble import Outputs
from speaker_trainers.tasks.constraints import first_violation

# Scoring, registering and shutting down.
_CLOSING_SECONDS, _CLOSING_SHARE = 8.0, 0.005
# More for a model with an encoder, which is copied, loaded and tried.
_CLOSING_SECONDS_OF_ENCODERS = 4.0
_MARGIN = 1.15
_CANDIDATES_WITHOUT_FOLDS = 5
_FEWEST_SPEAKERS_TO_TRUST = 20
# In units of the no-audio baseline's error: within it, a few validation speakers cannot tell two trials apart.
_CLOSE_GAP = 0.03
_LUCK_OF_THE_BEST = 0.02
_MOST_STORED_BYTES = 256 << 20
# Reading the stored outputs and choosing among them.
_SELECTION_SECONDS = 1.5


class Chooser:
    """Turns trials into a model within the time that is left: blends cross-validated ones, and refits the members.

    Cheap trials were cross-validated as they ran. Of the others, the most promising are now, as finalists.
    """

    def __init__(self, fits: Fits, corpus: Corpus, seconds: float | None, *, finalists: int | None) -> None:
        self._fits, self._corpus, self._finalists = fits, corpus, finalists
        self._journal, self._record, self._folds = fits.journal, fits.journal.record, fits.folds
        self._seconds = seconds or math.inf
        self._end = self._seconds * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        if any(extraction.uses_encoder for extraction in fits.features.tables):
            self._end -= _CLOSING_SECONDS_OF_ENCODERS
        self._cross_validates = finalists != 0 and self._folds.can_cross_validate

    def trial_deadline(self) -> float:
        """When trials must end, on the journal's clock, to leave the time that the best so far would need."""
        if not self._cross_validates or math.isinf(self._end):
            return self._end
        earlier = self._record.winner()
        slots, most = self._fits.pool.slots, (self._seconds - (earlier.elapsed if earlier else 0)) * FINAL_SHARE
        stored, others = self._candidates()
        finalists = self._affordable(others, most * slots / _MARGIN)
        seconds = finalists.seconds + sum(map(refit_seconds, finalists.trials[: MOST_MEMBERS // 2]))
        if stored:
            seconds += sum(map(refit_seconds, stored[:MOST_MEMBERS])) + _SELECTION_SECONDS * slots
        return self._end - min(most, seconds * _MARGIN / slots)

    def choose_winner(self) -> events.Chosen:
        """Chooses the search's model and journals it. If that is an ensemble, so is the best single network."""
        stored, others = self._candidates()
        finalists = self._affordable(others, self._slot_seconds_left()).trials
        outputs = self._cross_validate(finalists) if finalists else {}
        gaps = gaps_to_leader(self._record.contenders())
        trusts_validation = self._folds.count_speakers(self._folds.validation) >= _FEWEST_SPEAKERS_TO_TRUST
        # A costly trial that is clearly ahead wins on its validation score, even if there was no time for its folds.
        if outputs or not trusts_validation or any(gaps[trial] <= _CLOSE_GAP for trial in stored):
            outputs |= self._stored_outputs(stored)
        if refits := bool(outputs):
            held_out = self._held_out(self._folds.held_out_by(FitData.every_fold()), outputs)
        else:
            count = 1 if self._finalists == 0 else _CANDIDATES_WITHOUT_FOLDS
            held_out = self._validate(in_order_of_promise(self._record)[:count])
        self._journal.doing(f"Choosing among {counted(len(held_out.outputs), 'trial')}")
        objective, seconds_left = self._record.settings.objective, self._slot_seconds_left()
        single = held_out.best_single(objective)
        ensemble = held_out.best_ensemble(lambda each: self._has_room(each) and self._has_time(each, seconds_left))
        cost, ensemble_cost = (objective.cost(held_out.metrics(shares)) for shares in (single, ensemble))
        if len(stored) > 1:
            # The best of many trials is also the luckiest, so its score flatters it more than an ensemble's does.
            cost += _LUCK_OF_THE_BEST * (1 + cost if objective.is_maximised else cost)
        # A small validation set that already chose these trials would call any blend of them better.
        if ensemble_cost >= cost or not (refits or trusts_validation):
            ensemble = single
        views = self._views(held_out, [*ensemble, *single], on_folds=refits)
        fits = self._refit(list(ensemble), list(single)) if refits else {}
        is_recorded = any(
            model.role == "single" and model.trials_ended == len(self._record.trials)
            for model in self._record.models.values()
        )
        if len(ensemble) > 1 and not is_recorded:
            self._record_choice("single", single, held_out, views, {trial: each[:1] for trial, each in fits.items()})
        return self._record_choice("winner", ensemble, held_out, views, fits)

    def choose_trial(self, trial: TrialRecord) -> events.Chosen:
        """Journals a model of just this trial's own weights, for a user who picked it."""
        held_out = self._validate([trial])
        shares = {trial.number: dict.fromkeys(held_out.targets, 1.0)}
        return self._record_choice("picked", shares, held_out, self._views(held_out, shares, on_folds=False), {})

    def _has_room(self, members: Iterable[int]) -> bool:
        constraints = self._record.settings.constraints
        if not constraints:
            return True
        return not first_violation(constraints, measure_model([self._record.trials[trial] for trial in members]))

    def _has_time(self, members: Collection[int], seconds: float) -> bool:
        """For the refits of cross-validated trials. Those of finalists were counted when they were chosen."""
        trials = (self._record.trials[number] for number in members)
        needed = sum(refit_seconds(trial) for trial in trials if trial.start.is_cross_validated)
        return len(members) <= len(self._record.settings.tasks) or needed <= seconds

    def _candidates(self) -> tuple[list[TrialRecord], list[TrialRecord]]:
        """In order of promise: the trials whose held-out outputs are stored, and others that might be worth folds."""
        promising = in_order_of_promise(self._record)
        stored = [trial for trial in promising if self._is_stored(trial)]
        others = [trial for trial in promising if trial not in stored]
        if not stored:
            return [], others
        gaps = gaps_to_leader(self._record.contenders())
        best = min(gaps[trial] for trial in stored)
        return stored, [trial for trial in others if gaps[trial] < best + _CLOSE_GAP]

    def _is_stored(self, trial: TrialRecord) -> bool:
        return trial.start.is_cross_validated and self._journal.folder.fit(trial.fit.name).outputs.exists()

    def _stored_outputs(self, trials: Sequence[TrialRecord]) -> dict[int, Outputs]:
        """Of the first trials, as far as a bounded memory holds them. Damaged ones are passed over."""
        outputs, held = {}, 0
        for trial in trials:
            if held < _MOST_STORED_BYTES and (stored := self._fits.stored_outputs(trial.fit)):
                outputs[trial.number] = {task: stored[task].astype(float) for task in trial.tasks}
                held += sum(each.nbytes for each in outputs[trial.number].values())
        return outputs

    def _affordable(self, candidates: Sequence[TrialRecord], seconds: float) -> Finalists:
        def is_trained(fit: Fit) -> bool:
            return self._journal.folder.fit(fit.name).weights.exists()

        return affordable(candidates, seconds, self._most_finalists(), is_trained)

    def _most_finalists(self) -> int:
        """With no time limit it depends on counts alone, so that the same trials give the same model."""
        if not self._cross_validates:
            return 0
        if self._finalists:
            return self._finalists
        if math.isinf(self._end):
            # Without folds, a costly trial could not be set against those that have had theirs.
            fewest = int(any(trial.start.is_cross_validated for trial in self._record.trials.values()))
            return min(max(len(self._record.trials) // TRIALS_PER_FINALIST, fewest), MOST_FINALISTS)
        return MOST_FINALISTS

    def _slot_seconds_left(self) -> float:
        return (self._end - self._journal.elapsed()) * self._fits.pool.slots

    def _cross_validate(self, finalists: Sequence[TrialRecord]) -> dict[int, Outputs]:
        parts = self._folds.cross_validation(FOLDS)
        folds = {trial.number: fold_fits(trial.number) for trial in finalists}
        last_moment = self._end - max(map(refit_seconds, finalists))
        failures = self._fits.ensure(
            [fit for fits in folds.values() for fit in fits],
            f"Cross-validating {len(finalists)} finalists",
            give_up=lambda: self._journal.elapsed() > last_moment,
        )
        whole = {trial: fits for trial, fits in folds.items() if failures.keys().isdisjoint(fits)}
        outputs = iter(self._fits.outputs([pair for fits in whole.values() for pair in zip(fits, parts, strict=True)]))
        return {trial: _joined([next(outputs) for _ in parts]) for trial in whole}

    def _validate(self, trials: Sequence[TrialRecord]) -> HeldOut:
        fits = [Fit(trial=trial.number) for trial in trials]
        self._fits.require(fits[:1], "Training the trial again")
        fits, rows = [fit for fit in fits if self._fits.weights(fit)], self._folds.validation
        outputs = self._fits.outputs([(fit, rows) for fit in fits])
        return self._held_out(rows, {fit.trial: each for fit, each in zip(fits, outputs, strict=True)})

    def _held_out(self, rows: np.ndarray, outputs: dict[int, Outputs]) -> HeldOut:
        tasks = next(iter(outputs.values()))
        targets = {task: target for task, target in self._folds.targets(self._folds.train).items() if task in tasks}
        truth = {task: target.encode(self._corpus.labels[task].iloc[rows]) for task, target in targets.items()}
        return HeldOut(rows, outputs, truth, targets, self._folds.speakers[rows])

    def _views(self, held_out: HeldOut, trials: Iterable[int], *, on_folds: bool) -> HeldOutViews | None:
        """The held-out outputs on views, of those trials that learned from views."""
        fits = {}
        for trial in (self._record.trials[number] for number in trials):
            if not trial.config.augmentation.views:
                continue
            if not on_folds:
                fits[trial.number] = [Fit(trial=trial.number)]
            elif self._is_stored(trial):
                fits[trial.number] = [trial.fit]
            else:
                fits[trial.number] = fold_fits(trial.number)
        if not fits:
            return None
        places = viewed_places(self._fits, held_out, fits)
        if any(np.isnan(truth[places]).all() for truth in held_out.truth.values()):
            return None
        self._journal.doing("Scoring on views of the held-out speakers")
        return HeldOutViews(self._fits, held_out, fits, places)

    def _refit(self, ensemble: list[int], others: list[int]) -> dict[int, list[Fit]]:
        """Trains each trial on the training and validation speakers, and returns its fits.

        Those of the ensemble get as many seeds as there is time and room for.
        """
        doing = "Training on all training and validation speakers"
        fits = {trial: [refit(trial)] for trial in others + ensemble}
        self._fits.require([each[0] for each in fits.values()], doing)
        members, left = list(ensemble), self._slot_seconds_left()
        seeds = min(MOST_SEEDS, MOST_MEMBERS // len(ensemble)) if math.isfinite(self._end) else 1
        seeded = [n for n in ensemble if not self._record.trials[n].config.training.is_closed_form]
        for repeat, trial in itertools.product(range(1, seeds), seeded):
            seconds = refit_seconds(self._record.trials[trial]) * _MARGIN
            if seconds * self._fits.pool.slots < left and self._has_room([*members, trial]):
                fits[trial].append(refit(trial, repeat))
                members.append(trial)
                left -= seconds
        failures = self._fits.ensure(
            [fit for each in fits.values() for fit in each], doing, lambda: self._journal.elapsed() > self._end
        )
        return {trial: [fit for fit in each if fit not in failures] for trial, each in fits.items()}

    def _record_choice(
        self,
        role: Literal["winner", "single", "picked"],
        shares: Shares,
        held_out: HeldOut,
        views: HeldOutViews | None,
        refits: dict[int, list[Fit]],
    ) -> events.Chosen:
        members = []
        for trial, parts in shares.items():
            fits = refits.get(trial, [Fit(trial=trial)])
            share_of_each = {task: share / len(fits) for task, share in parts.items()}
            members += [events.Member.of(fit, share_of_each) for fit in fits]
        outputs, speakers = held_out.blended(shares), self._folds.speakers[held_out.rows]
        if views and not views.covers(shares):
            views = None
        calibration = {
            task: calibrate(
                target, outputs[task], held_out.truth[task], speakers, CLEAN_COVERAGE if views else COVERAGE
            )
            for task, target in held_out.targets.items()
        }
        conditions = []
        if views:
            calibration = views.with_lengths(shares, calibration)
            conditions = views.scores(shares, calibration)
        chosen = events.Chosen(
            model=f"{role}-{len(self._record.models) + 1}",
            role=role,
            trials_ended=len(self._record.trials),
            members=members,
            protocol=f"{FOLDS}-fold cross-validation" if refits else "validation",
            training_speakers=self._folds.count_speakers(self._fits.fold(members[0].as_fit()).train),
            refitted=bool(refits),
            held_out=held_out.metrics(shares),
            validation=held_out.metrics(shares, self._folds.validation),
            calibration=calibration,
            conditions=conditions,
        )
        seconds = speech_seconds(self._fits, chosen, self._fits.features, held_out.rows)
        table = prediction_table(self._corpus, held_out.rows, outputs, held_out.targets, calibration, seconds)
        write_table(table, self._journal.folder.predictions(chosen.model, "held-out"))
        self._journal.append(chosen)
        return chosen


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return {task: np.concatenate([part[task] for part in parts]) for task in parts[0]}
