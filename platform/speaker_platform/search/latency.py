"""Has the workers time what is not timed as it trains: a branch's encoder, and the leaders of any search."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from speaker_platform.errors import PlatformError
from speaker_platform.preparation.head_files import HeadFiles
from speaker_platform.record import events
from speaker_platform.record.state import Family, SearchRecord, TrialRecord
from speaker_platform.search.fits import Fits
from speaker_platform.search.workers.messages import Timing
from speaker_platform.search.workers.pool import WorkerPool
from speaker_platform.spaces.checks import needed_extractions
from speaker_platform.spaces.space import Space
from speaker_trainers.config import Extraction
from speaker_trainers.config.extraction import DURATION
from speaker_trainers.tasks.constraints import Latency

_LEADERS_OF_A_FAMILY, _MOST_LEADERS = 3, 30
# Timing the leaders stops after the first, and leaves the second of the search's budget for its report and its end.
_MOST_SECONDS, _SPARE_SECONDS = 10.0, 6.0


def too_slow_branches(
    space: Space, tasks: Sequence[str], most_ms: float, open_pool: Callable[[], WorkerPool]
) -> dict[str, str]:
    """The optional branches whose encoders are all over the cap, with why. Preparing their features would be wasted."""
    dropped = {}
    for branch in (each for each in space.outer_branches() if each in space.plan.optional_branches):
        alone = space.without([each for each in space.outer_branches() if each != branch])
        read = [each for each in needed_extractions(alone, tasks) if each.alteration is None and each.kind != DURATION]
        if all(each.uses_encoder for each in read):
            least = open_pool().run(_fastest_features, read, most_ms)
            if least > most_ms:
                dropped[branch] = f"its encoder alone, at {least:.3g} ms, is slower than --max-latency"
    return dropped


def time_leaders(fits: Fits, model: events.Chosen, budget_seconds: float | None) -> None:
    """For the report, times the model's members and each family's best trials, as far as the budget allows."""
    journal, started = fits.journal, fits.journal.elapsed()
    end = min(started + _MOST_SECONDS, (budget_seconds or math.inf) - _SPARE_SECONDS)
    members = [journal.record.trials[member.trial] for member in model.members]
    trials = [trial for trial in dict.fromkeys([*members, *_leaders(journal.record)]) if not trial.latency]
    if trials and started < end:
        # The model is registered by now, and a chart is no reason for the search to fail.
        with suppress(PlatformError):
            timed = fits.pool.run(_time_each, [fits.timing(trial.number) for trial in trials], end - started)
            for trial, latency in zip(trials, timed, strict=False):
                journal.append(events.Timed(number=trial.number, latency=latency))


def _leaders(record: SearchRecord) -> list[TrialRecord]:
    """Each family's best, then each one's second, and so on."""
    places: dict[Family, Iterator[int]] = defaultdict(itertools.count)
    place_of = {trial: next(places[trial.family]) for trial in record.contenders()}
    leaders = [trial for trial, place in place_of.items() if place < _LEADERS_OF_A_FAMILY]
    return sorted(leaders, key=place_of.__getitem__)[:_MOST_LEADERS]


def _fastest_features(_: HeadFiles, extractions: Sequence[Extraction], enough_ms: float) -> float:
    """Runs in a worker. The least of their latencies, or the first that is within `enough_ms`."""
    from speaker_trainers.inference.timing import time_features

    least = math.inf
    for each in extractions:
        least = min(least, time_features([each], None, {}).total)
        if least <= enough_ms:
            break
    return least


def _time_each(_: HeadFiles, timings: Sequence[Timing], seconds: float) -> list[Latency]:
    """Runs in a worker. Begins none after `seconds`."""
    end, timed, known = time.monotonic() + seconds, list[Latency](), dict[str, float]()
    for timing in timings:
        if time.monotonic() > end:
            break
        timed.append(replace(timing, known=known | timing.known).measure())
        known |= timed[-1].parts
    return timed
