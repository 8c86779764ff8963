"""A search of format 1 did not record which encoder made its features. Its trials' scores can tell."""

from collections.abc import Collection
from itertools import islice

import numpy as np

from speaker_platform.errors import Refused
from speaker_platform.record.fits import Fit
from speaker_platform.record.state import TrialRecord, ranked
from speaker_platform.search.fits import Fits
from speaker_trainers.config import Extraction
from speaker_trainers.tasks.metrics import task_metrics

# One trial alone may mislead: its weights may have been trained again since, on another device.
_TRIALS_CHECKED = 3
# Of an accuracy, or of a number's deviation. Rounding moves a score by less.
_TOLERANCE = 0.02


def check_unpinned_encoders(fits: Fits, prepared: Collection[Extraction]) -> set[str]:
    """Refuses an encoder with which stored weights no longer give the validation scores in the journal.

    Returns those that have stored weights, but none that reads the `prepared` features, and so are still in doubt.
    """
    record = fits.journal.record
    pinned = record.feature_origin.encoders if record.feature_origin else {}
    in_doubt = set()
    for encoder in sorted({each.encoder for each in prepared if each.uses_encoder} - pinned.keys()):
        users = {
            trial: trial.config
            for trial in ranked(record.trials.values())
            if _uses(trial, encoder) and fits.journal.folder.fit(trial.number).weights.exists()
        }
        usable = (trial for trial, config in users.items() if set(config.extractions()) <= set(prepared))
        checked = list(islice((trial for trial in usable if fits.weights(Fit(trial=trial.number))), _TRIALS_CHECKED))
        changes = [change for trial in checked if (change := _change_of_score(fits, trial))]
        if len(changes) > len(checked) / 2:
            raise Refused(
                f"the encoder {encoder} has changed since {record.name} began ({changes[0]}), "
                "and the trials' weights only fit the old one. Put the old one back, or give a new --name"
            )
        if users and not checked:
            in_doubt.add(encoder)
    return in_doubt


def _uses(trial: TrialRecord, encoder: str) -> bool:
    # Format 1 scored `normalize: speaker` in another way.
    return trial.family.encoder == encoder and trial.stored_config.features.normalize != "speaker"


def _change_of_score(fits: Fits, trial: TrialRecord) -> str:
    """Empty if the trial scores as it did."""
    fold = fits.fold(Fit(trial=trial.number))
    (outputs,) = fits.outputs([(Fit(trial=trial.number), fold.validation)])
    for task, values in outputs.items():
        target, truth = fold.targets[task], fold.labels[task][fold.validation]
        if target.classes:
            # Rounding may tip one clip.
            metric, tolerance = "accuracy", _TOLERANCE + 1 / int(np.isfinite(truth).sum())
        else:
            metric, tolerance = "mae", _TOLERANCE * target.deviation
        then, now = trial.metrics[f"{task}_{metric}"], task_metrics(target, truth, target.decide(values))[metric]
        if abs(now - then) > tolerance:
            return f"trial {trial.number}'s validation {task} {metric} was {then:.3g}, and is now {now:.3g}"
    return ""
