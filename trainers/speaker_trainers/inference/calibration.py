"""Turns outputs into labels with honest uncertainty, using what was learned on held-out speakers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from speaker_trainers.tasks.targets import Target

COVERAGE = 0.9
# `temperature` for classes. For numbers, how far the interval reaches `below` and `above` the predictions in `at`.
Calibration = Mapping[str, Any]
_SPEAKERS_PER_BAND, _MOST_BANDS = 30, 5
_TEMPERATURES = np.geomspace(0.02, 20, 70)


@dataclass(frozen=True)
class Reading:
    labels: list[str] | list[float]
    # Per clip, each class's probability, or the low and high end of the interval.
    detail: np.ndarray


def calibrate(target: Target, outputs: np.ndarray, truth: np.ndarray, speakers: np.ndarray) -> dict[str, Any]:
    known = ~np.isnan(truth) & (truth < len(target.classes) if target.classes else True)
    outputs, truth, count = outputs[known].astype(float), truth[known], len(np.unique(speakers[known]))
    if target.classes:
        # As if one more speaker had been a guess, so that a perfect score on a few does not become certainty.
        doubt = 1 / (count + 1)

        def loss(temperature: float) -> float:
            logs = _log_probabilities(outputs, temperature)
            return -(1 - doubt) * logs[np.arange(len(truth)), truth.astype(int)].mean() - doubt * logs.mean()

        return {"temperature": float(min(_TEMPERATURES, key=loss)) if count else 1.0}
    return _reach(outputs[:, 0], truth - outputs[:, 0], count)


def _reach(predicted: np.ndarray, misses: np.ndarray, speakers: int) -> dict[str, list[float]]:
    """Errors depend on the value: a child's age is missed by little, and a young adult's mostly from below."""
    bands = np.array_split(predicted.argsort(), np.clip(speakers // _SPEAKERS_PER_BAND, 1, _MOST_BANDS))
    at, tail = np.array([np.median(predicted[band]) for band in bands]), (1 - COVERAGE) / 2
    low, high = np.array([np.quantile(misses[band], [tail, 1 - tail]) for band in bands]).T
    # A few speakers cannot show which way the errors lean.
    middle = (low + high) / 2 * (len(bands) > 1)
    half_width = np.maximum((high - low) / 2, (high - low).mean() / 8 + 1e-9)
    distances = np.abs(misses - np.interp(predicted, at, middle)) / np.interp(predicted, at, half_width)
    # The conformal quantile. It is speakers who are independent, and each band was fitted to them, so costs one.
    half_width *= np.quantile(distances, min(1.0, COVERAGE * (1 + len(bands) / speakers)))
    below, above = (half_width - middle).clip(min=0), (half_width + middle).clip(min=0)
    return {"at": at.tolist(), "below": below.tolist(), "above": above.tolist()}


def interpret(target: Target, calibration: Calibration, outputs: np.ndarray) -> Reading:
    decided = target.decide(outputs)
    if target.classes:
        return Reading(target.decode(decided), np.exp(_log_probabilities(outputs, calibration["temperature"])))
    below, above = (np.interp(decided, calibration["at"], calibration[side]) for side in ("below", "above"))
    low = (decided - below).clip(min=0 if target.lowest >= 0 else None)
    return Reading(target.decode(decided), np.stack([low, decided + above], axis=1))


def _log_probabilities(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return scipy.special.log_softmax(np.log(probabilities.astype(float).clip(min=1e-12)) / temperature, axis=1)
