"""Scores a chosen model on test. Only this and `platform evaluate` read test labels, and each use is journalled."""

import numpy as np

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.reports.scores import prediction_table, score_table, write_table
from speaker_platform.search.features import Features
from speaker_platform.search.fits import Fits
from speaker_platform.search.other_corpora import locations
from speaker_platform.search.selection.conditions import speech_seconds
from speaker_platform.search.selection.verifying import refuse_unless_as_tested
from speaker_platform.search.snapshot import data_fingerprint
from speaker_trainers.inference.ensemble import blend


def member_fits(fits: Fits, model: events.Chosen) -> list[Fit]:
    """Any whose weights were lost or damaged since are trained again."""
    members = [member.as_fit() for member in model.members]
    fits.require(members, "Training again what was damaged")
    return members


def score_on_test(fits: Fits, model: events.Chosen, corpus: Corpus, other_features: Features | None = None) -> None:
    """`other_features` are those of a `corpus` that is not the search's own."""
    rows, name = np.flatnonzero(corpus.clips["split"] == "test"), corpus.name if other_features else ""
    requests = [(fit, rows) for fit in member_fits(fits, model)]
    if other_features:
        refuse_unless_as_tested(fits, model, name)
    fits.journal.doing(f"Scoring on {name or 'the test split'}")
    outputs = fits.outputs(requests, other_features)
    blended = blend(outputs, [member.shares for member in model.members])
    targets = fits.folds.targets(fits.folds.development)
    targets = {task: target for task, target in targets.items() if task in blended and task in corpus.tasks}
    seconds = speech_seconds(fits, model, other_features or fits.features, rows)
    table = prediction_table(corpus, rows, blended, targets, model.calibration, seconds)
    write_table(table, fits.journal.folder.predictions(model.model, f"on-{name}" if name else "test"))
    tested = events.Tested(model=model.model, corpus=name, scores=score_table(table, targets))
    if other_features:
        tested.data, tested.data_fingerprint = locations(corpus), data_fingerprint(corpus)
        tested.speakers_left_out = corpus.clips["speaker"].nunique() - table["speaker"].nunique()
    fits.journal.append(tested)
