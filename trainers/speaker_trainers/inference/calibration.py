"""Turns outputs into labels with honest uncertainty, using what was learned on held-out speakers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from speaker_trainers.arrays import as_float, interpolate, namespace
from speaker_trainers.tasks.targets import Target

COVERAGE = 0.9
# Noise or a room add about 15% to the errors. An interval that covers this share of clean clips then stays above 85%.
CLEAN_COVERAGE = 0.92
# `temperature` for classes. For numbers, how far the interval reaches `below` and `above` the predictions in `at`.
# With `by_length`, both grow for less speech than a usual clip has: see `_widening`.
Calibration = Mapping[str, Any]
_SPEAKERS_PER_BAND, _MOST_BANDS = 30, 5
_TEMPERATURES = np.geomspace(0.02, 20, 70)
_GROWTHS = np.concatenate([[0], np.geomspace(0.05, 50, 60)])
_LEAST_SECONDS = 0.25


@dataclass(frozen=True)
class Reading:
    """What some clips' outputs say about one task."""

    labels: list[str] | list[float]
    # Per clip, each class's probability, or the low and high end of the interval.
    detail: np.ndarray


def calibrate(
    target: Target, outputs: np.ndarray, truth: np.ndarray, speakers: np.ndarray, least_coverage: float = COVERAGE
) -> dict[str, Any]:
    """From the outputs and encoded labels of held-out whole clips. Intervals cover `least_coverage` of them."""
    known = _known(target, truth)
    outputs, truth, count = outputs[known].astype(float), truth[known], len(np.unique(speakers[known]))
    if target.classes:
        if not count:
            return {"temperature": 1.0}
        best = min(_TEMPERATURES, key=lambda each: _log_loss(_log_probabilities(outputs, each), truth, count))
        return {"temperature": float(best)}
    return _reach(outputs[:, 0], truth - outputs[:, 0], count, least_coverage)


def with_lengths(
    target: Target,
    calibration: Calibration,
    outputs: np.ndarray,
    truth: np.ndarray,
    speakers: np.ndarray,
    *,
    seconds: np.ndarray,
    usual_seconds: float,
) -> dict[str, Any]:
    """Adds how doubt grows below `usual_seconds` of speech, from held-out short views that last `seconds`.

    Intervals grow just enough to cover 90% of the shorter views. Probabilities soften as fits best.
    """
    known = _known(target, truth)
    outputs, truth, seconds, count = outputs[known], truth[known], seconds[known], len(np.unique(speakers[known]))
    if not count:
        return dict(calibration)
    candidates = [
        {**calibration, "by_length": {"usual_seconds": usual_seconds, "growth": float(growth)}} for growth in _GROWTHS
    ]
    details = [interpret(target, each, outputs, seconds).detail for each in candidates]
    if target.classes:
        return candidates[int(np.argmin([_log_loss(_log_probabilities(each, 1), truth, count) for each in details]))]
    # A view that is about as long as a usual clip can hardly be widened, so it must not decide the growth.
    is_short = seconds <= min(np.median(seconds), usual_seconds / 2)
    is_short = is_short if is_short.sum() >= _SPEAKERS_PER_BAND else seconds <= np.median(seconds)
    covered = np.array([coverage(each[is_short], truth[is_short]) for each in details])
    return candidates[int(np.argmax(covered >= min(COVERAGE * (1 + 1 / count), covered.max())))]


def coverage(intervals: np.ndarray, truth: np.ndarray) -> float:
    """The share of the known labels that lie within their [clips, 2] intervals."""
    is_within = (intervals[:, 0] <= truth) & (truth <= intervals[:, 1])
    return float(is_within.sum() / max(np.count_nonzero(~np.isnan(truth)), 1))


def _known(target: Target, truth: np.ndarray) -> np.ndarray:
    return ~np.isnan(truth) & (truth < len(target.classes) if target.classes else True)


def _log_loss(logs: np.ndarray, truth: np.ndarray, speakers: int) -> float:
    # As if one more speaker had been a guess, so that a perfect score on a few does not become certainty.
    doubt = 1 / (speakers + 1)
    return float(-(1 - doubt) * logs[np.arange(len(truth)), truth.astype(int)].mean() - doubt * logs.mean())


def _reach(predicted: np.ndarray, misses: np.ndarray, speakers: int, least_coverage: float) -> dict[str, list[float]]:
    """Errors depend on the value: a child's age is missed by little, and a young adult's mostly from below."""
    bands = np.array_split(predicted.argsort(), np.clip(speakers // _SPEAKERS_PER_BAND, 1, _MOST_BANDS))
    at, tail = np.array([np.median(predicted[band]) for band in bands]), (1 - COVERAGE) / 2
    low, high = np.array([np.quantile(misses[band], [tail, 1 - tail]) for band in bands]).T
    # A few speakers cannot show which way the errors lean.
    middle = (low + high) / 2 * (len(bands) > 1)
    half_width = np.maximum((high - low) / 2, (high - low).mean() / 8 + 1e-9)
    distances = np.abs(misses - np.interp(predicted, at, middle)) / np.interp(predicted, at, half_width)
    # The conformal quantile. It is speakers who are independent, and each band was fitted to them, so costs one.
    half_width *= np.quantile(distances, np.clip(COVERAGE * (1 + len(bands) / speakers), least_coverage, 1.0))
    below, above = (half_width - middle).clip(min=0), (half_width + middle).clip(min=0)
    return {"at": at.tolist(), "below": below.tolist(), "above": above.tolist()}


def interpret(
    target: Target, calibration: Calibration, outputs: np.ndarray, seconds: np.ndarray | None = None
) -> Reading:
    """`seconds` is how much speech each row had. Without it, each counts as a usual clip."""
    detail = uncertainty(target, calibration, outputs, seconds)
    return Reading(target.decode(target.decide(outputs)), detail)


def uncertainty(
    target: Target, calibration: Calibration, outputs: np.ndarray, seconds: np.ndarray | None
) -> np.ndarray:
    """A `Reading`'s detail. Export runs this too: see `speaker_trainers.arrays`."""
    xp, value = namespace(outputs), as_float(outputs[:, 0])
    widening = xp.ones_like(value)
    if seconds is not None and "by_length" in calibration:
        widening = _widening(seconds, **calibration["by_length"])
    if target.classes:
        return xp.exp(_log_probabilities(outputs, calibration["temperature"] * widening[:, None]))
    below, above = (interpolate(value, calibration["at"], calibration[side]) * widening for side in ("below", "above"))
    low = xp.maximum(value - below, 0.0) if target.lowest >= 0 else value - below
    return xp.stack([low, value + above], axis=1)


def _widening(seconds: np.ndarray, usual_seconds: float, growth: float) -> np.ndarray:
    """An average over frames has a variance that falls as one over its length, and the errors inherit that term.

    Never below 1: nothing was measured that would let a long recording be surer than a usual clip.
    """
    xp = namespace(seconds)
    counted = xp.clip(as_float(seconds), min(_LEAST_SECONDS, usual_seconds), usual_seconds)
    return xp.sqrt(1 + growth * (1 / counted - 1 / usual_seconds))


def _log_probabilities(probabilities: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    xp = namespace(probabilities)
    scores = xp.log(xp.maximum(as_float(probabilities), 1e-12)) / temperature
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    return scores - xp.log(xp.sum(xp.exp(scores), axis=1, keepdims=True))
