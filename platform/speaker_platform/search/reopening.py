"""Work on a search's trials after the fact: registering one, and scoring some over several seeds."""

from collections.abc import Iterable, Sequence

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.state import TrialRecord
from speaker_platform.reports.scores import prediction_table, score_table, write_table
from speaker_platform.reports.seed_tables import evaluation_fits
from speaker_platform.search.fits import Fits
from speaker_platform.search.planning import Plan
from speaker_platform.search.selection.choosing import Chooser
from speaker_platform.search.selection.registering import register_model
from speaker_platform.search.selection.testing import score_on_test
from speaker_platform.search.session import Session
from speaker_trainers.config import TrialConfig


def reopen_fits(plan: Plan, session: Session, configs: Iterable[TrialConfig]) -> tuple[Corpus, Fits]:
    """The corpus of an existing search, and the means to train these configs on it."""
    extractions = list({each: None for config in configs for each in config.all_extractions()})
    corpus, features = session.prepare(plan.corpus, extractions)
    return corpus, session.fits(corpus, features, plan.space.plan, {}, None)


def register_trial(plan: Plan, session: Session, number: int) -> events.Chosen:
    record = session.journal.record
    picked = (model for model in record.models.values() if model.role == "picked" and model.members[0].trial == number)
    corpus, fits = _reopen_trials(plan, session, [record.trials[number]])
    model = next(picked, None) or Chooser(fits, corpus, None, finalists=0).choose_trial(record.trials[number])
    if record.test_of(model.model) is None:
        score_on_test(fits, model, corpus)
    register_model(fits, model, session.store, session.mirror)
    return model


def evaluate_trials(plan: Plan, session: Session, numbers: Sequence[int], seeds: int) -> list[events.Evaluated]:
    """What the journal already holds is not scored again."""
    journal, record = session.journal, session.journal.record
    done = {each.trial: each for each in record.evaluations if len(each.scores) == seeds}
    if todo := [number for number in numbers if number not in done]:
        corpus, fits = _reopen_trials(plan, session, [record.trials[number] for number in todo])
        repeats = {number: evaluation_fits(number, seeds) for number in todo}
        fits.require([fit for each in repeats.values() for fit in each], "Training each row with each seed")
        rows, all_targets = fits.folds.test, fits.folds.targets(fits.folds.development)
        for number, each in repeats.items():
            journal.doing(f"Scoring on the test split: trial {number}")
            targets = {task: all_targets[task] for task in record.trials[number].config.tasks}
            outputs = fits.outputs([(fit, rows) for fit in each])
            tables = [prediction_table(corpus, rows, one, targets) for one in outputs]
            for fit, table in zip(each, tables, strict=True):
                write_table(table, journal.folder.predictions(fit.name, "test"))
            scores = [score_table(table, targets) for table in tables]
            done[number] = events.Evaluated(trial=number, scores=scores)
            journal.append(done[number])
            for fit in each:
                journal.folder.fit(fit.name).weights.unlink(missing_ok=True)
    return [done[number] for number in numbers]


def _reopen_trials(plan: Plan, session: Session, trials: Sequence[TrialRecord]) -> tuple[Corpus, Fits]:
    record, lineage = session.journal.record, list(trials)
    for trial in lineage:
        if trial.state in ("failed", "running"):
            raise PlatformError(f"trial {trial.number} of {record.name} has no result: it is {trial.state}")
        if trial.start.inherits is not None:
            lineage.append(record.trials[trial.start.inherits])
    return reopen_fits(plan, session, [trial.config for trial in lineage])
