"""Divides a search among its branches, by how likely each is to change the model, and says when none is."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from speaker_platform.record.state import TrialRecord, gaps_to_leader
from speaker_platform.search.trials.sharing import has_forfeited, spent_on

# Gaps are in units of the no-audio baseline's error. Each this much behind divides a branch's share by e.
_GAP_SCALE = 0.02
# A branch's best trial understates what it can do by about this much, divided by its number of results.
_UNSEEN_GAIN = 0.06
# Of the leader's share: the most and the least that another branch gets.
_MOST_WEIGHT, _LEAST_WEIGHT = 0.3, 0.01
# For the best cross-validated branch, since a lead over it on a few validation speakers may be luck.
_LEAST_CHEAP_WEIGHT = 0.5
# Where cheap trials lead, costly ones wait for this many of them, and take at most this share of the time.
_CHEAP_TRIALS_FIRST, _COSTLY_SHARE = 12, 0.3
_UNKNOWN_COSTLY_SECONDS, _UNKNOWN_CHEAP_SECONDS = 20.0, 1.0
# A costly trial starts on this share of the speakers, and the same share of such trials earn all of them.
STARTING_SHARE = 1 / 3

_FEWEST_TRIALS_TO_STOP, _LEADERS_COMPARED, _LEAST_GAIN = 80, 5, 0.01


@dataclass(frozen=True)
class RaceClock:
    """The time of a search whose budget is time."""

    # On the journal's clock.
    now: float
    start: float
    end: float
    slots: int


def next_branch(trials: Mapping[str, Sequence[TrialRecord]], cheap: Collection[str], clock: RaceClock | None) -> str:
    """Given each branch's trials, one that has had none, or else the one that is furthest behind its share.

    With a `clock` the branches share time, and without one they share trials. `cheap` ones are cross-validated.
    """
    gaps = gaps_to_leader(trial for own in trials.values() for trial in own if trial.share == 1)
    results = {branch: [gaps[trial] for trial in own if trial in gaps] for branch, own in trials.items()}
    running = [branch for branch, own in trials.items() if not has_forfeited(own)] or list(trials)
    usual = {branch: _usual_seconds(own, branch in cheap) for branch, own in trials.items()}
    spent: dict[str, float] = {branch: len(own) for branch, own in trials.items()}
    if clock:
        spent = {branch: _seconds_taken(own, usual[branch], clock) for branch, own in trials.items()}
        trailing = [branch for branch in running if branch not in cheap and min(results[branch], default=1) > 0]
        cheap_running = [branch for branch in running if branch in cheap]
        if cheap_running:
            room = _room_for_costly(trials, cheap_running, trailing, spent, clock)
            running = [branch for branch in running if branch not in trailing or usual[branch] <= room]
    weights = {branch: _weight(results[branch], sum(each.has_result for each in own)) for branch, own in trials.items()}
    if best_cheap := min(cheap, key=lambda branch: min(results[branch], default=math.inf), default=None):
        weights[best_cheap] = max(weights[best_cheap], _LEAST_CHEAP_WEIGHT)
    untried = (branch for branch in running if not trials[branch])
    return next(untried, None) or min(running, key=lambda branch: spent[branch] / weights[branch])


def _weight(gaps: Sequence[float], results: int) -> float:
    """`gaps` are of the branch's trials on all speakers. `results` also counts those on a share."""
    if not gaps:
        return _MOST_WEIGHT
    if min(gaps) == 0:
        return 1.0
    likely_gap = max(0.0, min(gaps) - _UNSEEN_GAIN / results)
    return max(_MOST_WEIGHT * math.exp(-likely_gap / _GAP_SCALE), _LEAST_WEIGHT)


def _usual_seconds(trials: Sequence[TrialRecord], is_cheap: bool) -> float:
    ended = [trial.end.seconds for trial in trials if trial.end]
    if ended:
        return statistics.fmean(ended)
    return _UNKNOWN_CHEAP_SECONDS if is_cheap else _UNKNOWN_COSTLY_SECONDS


def _seconds_taken(trials: Sequence[TrialRecord], usual: float, clock: RaceClock) -> float:
    """A running trial counts as a whole one, or all the lanes that are free together would go to one branch."""
    return sum(trial.end.seconds if trial.end else max(usual, spent_on(trial, clock.now)) for trial in trials)


def _room_for_costly(
    trials: Mapping[str, Sequence[TrialRecord]],
    cheap: Sequence[str],
    trailing: Sequence[str],
    spent: Mapping[str, float],
    clock: RaceClock,
) -> float:
    """The most seconds that a trial of a costly branch which does not lead may be expected to take."""
    at_work = sum(trial.end is None for branch in trailing for trial in trials[branch])
    if sum(len(trials[branch]) for branch in cheap) < _CHEAP_TRIALS_FIRST or at_work >= max(1, clock.slots // 2):
        return -math.inf
    allowed = _COSTLY_SHARE * (clock.end - clock.start) * clock.slots
    return min(allowed - sum(spent[branch] for branch in trailing), clock.end - clock.now)


def earned_promotion(trials: Sequence[TrialRecord]) -> TrialRecord | None:
    """Of one branch's trials on a share of the speakers, one among the best that has not yet had all of them."""
    on_share = [trial for trial in trials if trial.share < 1 and trial.end]
    best = sorted((trial for trial in on_share if trial.state == "complete"), key=lambda trial: trial.cost)
    promoted = [trial.start.choices for trial in trials if trial.share == 1]
    earned = best[: int(len(on_share) * STARTING_SHARE)]
    return next((trial for trial in earned if trial.start.choices not in promoted), None)


def why_to_stop(trials: Sequence[TrialRecord]) -> str:
    """A sentence if the later half of these trials hardly improved on the earlier half, and otherwise nothing.

    Doubling the time has then stopped paying. Several leaders are compared, since one alone may be luck.
    """
    ended = [trial for trial in trials if trial.end]
    if len(ended) < _FEWEST_TRIALS_TO_STOP:
        return ""
    gaps, half = gaps_to_leader(ended), len(ended) // 2
    earlier = sorted(gaps[trial] for trial in ended[:half] if trial in gaps)[:_LEADERS_COMPARED]
    if len(earlier) < _LEADERS_COMPARED:
        return ""
    leader = min(gaps, key=gaps.__getitem__)
    error = leader.cost_by(leader.relative_objective)
    gain = statistics.fmean(earlier) - statistics.fmean(sorted(gaps.values())[:_LEADERS_COMPARED])
    if gain > _LEAST_GAIN * error:
        return ""
    return (
        f"More time is unlikely to help, so the trials end here: the last {len(ended) - half} of {len(ended)} lowered "
        f"the error of the best {_LEADERS_COMPARED} by {gain / (error or 1):.1%}. Give --time or --trials to go on."
    )
