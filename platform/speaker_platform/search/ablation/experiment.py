"""Runs an ablation on a search's workers and journals its effects. Test rows play no part."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.errors import PlatformError
from speaker_platform.files import digest
from speaker_platform.record import events
from speaker_platform.record.effects import Effect, Unanswered
from speaker_platform.record.fits import FOLDS, Fit
from speaker_platform.record.state import OUT_OF_TIME, SearchRecord, TrialRecord
from speaker_platform.reports.paired import FEWEST_SPEAKERS, Estimate, estimate, judge
from speaker_platform.reports.scores import prediction_table
from speaker_platform.search.ablation.changes import Change, Variation, design
from speaker_platform.search.ablation.schedule import MOST_SEEDS, Round, Schedule, fits_of, rounds_of
from speaker_trainers.config import TrialConfig

if TYPE_CHECKING:
    # It imports Ray, which must wait until the experiment has been checked and Ray configured.
    from speaker_platform.search.fits import Fits

USUAL_SEEDS = 3


class Experiment:
    """What to compare in a search, and how often. Making one checks it, and trains nothing."""

    def __init__(
        self,
        record: SearchRecord,
        variations: Sequence[Variation],
        *,
        seeds: int = USUAL_SEEDS,
        seed: int = 0,
        only: Sequence[TrialRecord] | None = None,
        start: str = "",
    ) -> None:
        """`seeds` are for each fold. Experiments that differ in `seed` share no training run.

        `only` has the trials to start from, in place of each family's best, and `start` is how the user named them.
        """
        if seeds > MOST_SEEDS:
            raise PlatformError(f"--seeds: expected at most {MOST_SEEDS}, not {seeds}")
        self.variations, self.seeds, self.seed = variations, seeds, seed
        self.start = start
        self.design = design(record, variations, only)
        self._only = [trial.number for trial in only or ()]
        # Nobody can identify a speaker whom training left out, so that task keeps the search's validation clips.
        self.cross_validates = "speaker" not in record.settings.tasks
        assert record.prepared
        speakers = record.prepared.speakers["train"]
        if record.prepared.unseen_speakers:
            speakers += record.prepared.speakers["validation"]
        if speakers < FEWEST_SPEAKERS:
            raise PlatformError(
                f"an ablation needs {FEWEST_SPEAKERS} speakers outside test, and {record.name} has {speakers}"
            )

    @property
    def options(self) -> list[str]:
        words = []
        for each in self.variations:
            words += ["--vary", "=".join(filter(None, [each.setting, ",".join(map(str, each.values))]))]
        return [*words, "--seeds", str(self.seeds), "--seed", str(self.seed)]

    @property
    def name(self) -> str:
        """Such as `default` or `duration-3f2a9c-seed1`. Only more time extends an experiment and keeps its name."""
        parts = ["default"]
        if self.variations or self._only:
            asked = [[[each.setting, each.values] for each in self.variations], self._only]
            first = re.sub(r"[^\w]", "_", self.design.changes[0].setting, flags=re.ASCII)[:30]
            parts = [first, digest(json.dumps(asked).encode())[:6]]
        if self.seeds != USUAL_SEEDS:
            parts.append(f"{self.seeds}seeds")
        if self.seed:
            parts.append(f"seed{self.seed}")
        return "-".join(parts)

    @property
    def configs(self) -> list[TrialConfig]:
        return [config for change in self.design.changes for config in (change.config, change.reference_config)]


@dataclass(frozen=True)
class Deadline:
    """When training ends, as Unix time. Unless it is `strict`, it waits for one answer to each question."""

    at: float
    strict: bool

    def has_passed(self) -> bool:
        return time.time() > self.at


def ablate(experiment: Experiment, fits: "Fits", corpus: Corpus, deadline: Deadline) -> events.Ablated:
    """Trains what is missing until the deadline, then measures every change that has a whole round of folds.

    A result without effects is not journalled, so it replaces nothing.
    """
    record = fits.journal.record
    rounds = {
        change: rounds_of(change, experiment.seeds, experiment.seed, cross_validates=experiment.cross_validates)
        for change in experiment.design.changes
    }

    def schedule() -> Schedule:
        return Schedule(record, rounds, lambda fit: fits.stored_outputs(fit) is not None)

    order = schedule()
    _, failures = fits.held_out_outputs(
        order.essential, "Answering each setting once", lambda: deadline.strict and deadline.has_passed()
    )
    failures |= fits.held_out_outputs(order.further, "Adding families and seeds", deadline.has_passed)[1]

    fits.journal.doing("Comparing the fits")
    effects, unanswered = _measure(rounds, failures, fits, corpus)
    is_cut_short = OUT_OF_TIME in failures.values()
    result = events.Ablated(
        name=experiment.name,
        start=experiment.start,
        options=experiment.options,
        cross_validated=experiment.cross_validates,
        seeds_asked=experiment.seeds,
        effects=effects,
        unanswered=[*unanswered, *experiment.design.impossible],
        seconds_left=schedule().seconds / max(1, fits.pool.slots) if is_cut_short else 0.0,
    )
    if not effects:
        return result
    fits.journal.append(result)
    return record.ablations[-1]


def _measure(
    rounds: Mapping[Change, list[Round]], failures: Mapping[Fit, str], fits: "Fits", corpus: Corpus
) -> tuple[list[Effect], list[Unanswered]]:
    estimates: list[tuple[Change, int, Estimate]] = []
    unanswered = []
    for change, planned in rounds.items():
        whole = [each for each in planned if all(fits.stored_outputs(fit) for fit in fits_of([each]))]
        errors = [reason for fit in fits_of(planned) if (reason := failures.get(fit, OUT_OF_TIME)) != OUT_OF_TIME]
        if errors:
            # The runs that did not fail would flatter the value.
            unanswered.append(change.unanswered(f"training failed: {errors[0]}"))
        elif not whole:
            unanswered.append(change.unanswered(OUT_OF_TIME))
        else:
            for task, found in _estimate_tasks(change, whole, fits, corpus).items():
                if found:
                    estimates.append((change, len(whole), found))
                else:
                    unanswered.append(change.unanswered(f"under {FEWEST_SPEAKERS} speakers have a label for {task}"))
    differences = judge([found for _, _, found in estimates])
    effects = [
        Effect(
            setting=change.setting,
            value=change.value,
            reference=change.reference,
            family=change.family,
            trial=change.trial.number,
            seeds=seeds,
            **difference.model_dump(),
        )
        for (change, seeds, _), difference in zip(estimates, differences, strict=True)
    ]
    return effects, unanswered


def _estimate_tasks(
    change: Change, rounds: Sequence[Round], fits: "Fits", corpus: Corpus
) -> dict[str, Estimate | None]:
    def table(fit: Fit) -> pd.DataFrame:
        outputs = fits.stored_outputs(fit)
        assert outputs is not None
        return prediction_table(corpus, fits.held_out_rows(fit), outputs, fits.description(fit).targets)

    pairs = [pair for each in rounds for pair in each]
    changed = [table(pair.changed) for pair in pairs]
    reference = [table(pair.reference) for pair in pairs]
    if not change.depends_on_seed:
        # Without luck in training, the folds count as one run, and only the speakers are a sample.
        changed, reference = [pd.concat(changed)], [pd.concat(reference)]
    folds = None if fits.data(pairs[0].changed).held_out_fold is None else FOLDS
    return {task: estimate(task, changed, reference, folds=folds) for task in change.config.tasks}
