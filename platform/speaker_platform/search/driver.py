"""A search from its plan to its registered model. Each step is skipped if the journal says that it is done."""

import math

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.journal import Journal
from speaker_platform.search.fits import Fits
from speaker_platform.search.latency import time_leaders
from speaker_platform.search.other_corpora import NothingUnseen, unheard_part
from speaker_platform.search.planning import Plan
from speaker_platform.search.preparing import prepare_within_budget
from speaker_platform.search.publishing import compare_rows, publish_tables
from speaker_platform.search.scheduler import Scheduler
from speaker_platform.search.selection.choosing import Chooser
from speaker_platform.search.selection.registering import register_model
from speaker_platform.search.selection.testing import score_on_test
from speaker_platform.search.session import Session
from speaker_platform.search.snapshot import data_fingerprint
from speaker_platform.search.trials.budget import TrialBudget
from speaker_platform.search.trials.source import TrialSource, all_failed
from speaker_platform.tracking.publishing import publish_report

_TOLERATED_OVERRUN = 1.02


def drive(plan: Plan, session: Session) -> None:
    journal, record = session.journal, session.journal.record
    space, corpus, fits = prepare_within_budget(plan, session)
    chooser = Chooser(fits, corpus, plan.budget.seconds, finalists=space.plan.finalists)

    if record.wants_trials(plan.budget):
        from speaker_platform.search.trials.tuning import run_under_tune

        budget = TrialBudget(
            plan.budget.trials or math.inf, chooser.trial_deadline, journal.elapsed, stops_early=plan.budget.stops_early
        )
        scheduler = Scheduler(fits.pool, TrialSource(space, fits, budget), fits.assignment, journal.elapsed)
        if not scheduler.is_done:
            run_under_tune(scheduler)
        elif record.winner():
            journal.note("This budget leaves no room for another trial, so the model stays as it was.")
        journal.append(events.TrialsDone(budget=plan.budget))
    if not record.contenders():
        raise all_failed(record.trials.values())

    earlier = winner = record.winner()
    if winner is None or winner.trials_ended != len(record.trials):
        winner = chooser.choose_winner()
    if record.test_of(winner.model) is None:
        score_on_test(fits, winner, corpus)
    for model in record.models.values():
        if model.trials_ended == winner.trials_ended and model.role != "picked":
            register_model(fits, model, session.store, session.mirror)
    if winner is not earlier:
        time_leaders(fits, winner, plan.budget.seconds)
    if space.plan.tables:
        compare_rows(fits, corpus)
        session.mirror.with_runs(lambda runs: publish_tables(runs, record))
    unscored = []
    for other in plan.test_corpora:
        try:
            _test_on(session, fits, winner, corpus, other)
        except NothingUnseen as reason:
            unscored.append(str(reason))
            if plan.inherits_test_corpora:
                journal.note(str(reason))
    session.mirror.with_runs(lambda runs: publish_report(runs, journal.folder, record))
    if winner is not earlier:
        _report_overrun(plan, journal)
    if unscored and not plan.inherits_test_corpora:
        raise PlatformError("\n".join(unscored))


def _report_overrun(plan: Plan, journal: Journal) -> None:
    seconds, allowed = journal.elapsed(), plan.budget.seconds
    if allowed and seconds > allowed * _TOLERATED_OVERRUN:
        journal.note(f"The search has taken {seconds:.0f} s, which is {seconds - allowed:.0f} s over its budget.")


def _test_on(session: Session, fits: Fits, model: events.Chosen, own: Corpus, other: Corpus) -> None:
    """Unless the model has been scored on just these clips and labels before."""
    configs = (fits.config(member.as_fit()) for member in model.members)
    extractions = list({each: None for config in configs for each in config.scored_extractions()})
    other, features = session.prepare(other, extractions)
    other = unheard_part(other, own)
    for note in other.notes:
        session.journal.note(note)
    earlier = session.journal.record.test_of(model.model, other.name)
    if earlier is None or earlier.data_fingerprint != data_fingerprint(other):
        score_on_test(fits, model, other, features)
