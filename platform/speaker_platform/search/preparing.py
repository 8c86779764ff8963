"""Prepares features within the time limit, by leaving out optional branches or, of a large corpus, clips."""

import math

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.selection import sample_of
from speaker_platform.preparation.filling import TooSlow
from speaker_platform.search.fits import Fits
from speaker_platform.search.latency import too_slow_branches
from speaker_platform.search.planning import Plan
from speaker_platform.search.pretrained import available_again, left_out_lines, unavailable_branches
from speaker_platform.search.session import Session
from speaker_platform.spaces.checks import needed_extractions
from speaker_platform.spaces.space import Space

# A few trials on a better encoder beat many on a worse one, so preparation may take most of the time. A large corpus
# needs more of it for each trial.
_PREPARATION_SHARE, _PREPARATION_SHARE_IF_LARGE = 0.75, 0.6
# A smaller corpus is always used whole, so that its test scores can be compared with other people's.
_LARGE_CORPUS_CLIPS = 20_000
# Rather than sample fewer clips than the first, a branch is given up. No sample is smaller than the second.
_AMPLE_SAMPLE, _SMALLEST_SAMPLE = 6000, 2000
# Speed was measured on a few files, so a sample aims below what would just fit.
_SAMPLE_MARGIN = 0.7


def prepare_within_budget(plan: Plan, session: Session) -> tuple[Space, Corpus, Fits]:
    """What is left out follows from the measured speed of preparation, and then holds for the search's life.

    Only a branch whose weights could not be had gets another chance, whenever the search is to run more trials.
    """
    journal, pinned = session.journal, session.journal.record.prepared
    tasks, constraints = plan.settings.tasks, plan.settings.constraints
    # A grid is there to be compared in full, so it neither loses nor gains points.
    adapts = plan.space.plan.stages[0].sampler != "grid"
    if pinned is None:
        dropped, undecided = unavailable_branches(plan.space, tasks, constraints), plan.space.plan.optional_branches
        if most_ms := plan.settings.max_latency_ms:
            dropped |= too_slow_branches(plan.space.without(dropped), tasks, most_ms, session.open_pool)
    else:
        goes_on = adapts and journal.record.wants_trials(plan.budget)
        undecided = available_again(plan.space, tasks, pinned.dropped_branches, constraints) if goes_on else []
        dropped = {branch: why for branch, why in pinned.dropped_branches.items() if branch not in undecided}
    corpus, sample_clips = plan.corpus, None
    while True:
        for line in left_out_lines(dropped):
            journal.note(line)
        space, is_large = plan.space.without(dropped), not pinned and len(corpus.clips) > _LARGE_CORPUS_CLIPS
        optional = [branch for branch in undecided if branch not in dropped]
        limit = math.inf
        if adapts and plan.budget.seconds and not sample_clips and (optional or is_large):
            limit = plan.budget.seconds * (_PREPARATION_SHARE_IF_LARGE if is_large else _PREPARATION_SHARE)
        try:
            corpus, features = session.prepare(corpus, needed_extractions(space, tasks), limit - journal.elapsed())
            fits = session.fits(corpus, features, space.plan, dropped, sample_clips)
            if pinned and dropped != pinned.dropped_branches:
                journal.append((journal.record.prepared or pinned).model_copy(update={"dropped_branches": dropped}))
            return space, corpus, fits
        except TooSlow as slow:
            affordable = int((limit - journal.elapsed()) * slow.clips_per_second * _SAMPLE_MARGIN)
            if is_large and (affordable >= _AMPLE_SAMPLE or not optional):
                sample_clips = max(affordable, _SMALLEST_SAMPLE)
                corpus = sample_of(corpus, sample_clips)
            else:
                dropped[optional[-1]] = f"preparing with it would take about {slow.seconds_left / 60:.2g} more minutes"
