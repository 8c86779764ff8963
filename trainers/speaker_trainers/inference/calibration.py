"""Turns outputs into labels with honest uncertainty, using what was learned on held-out speakers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.special

from speaker_trainers.tasks.targets import Target

COVERAGE = 0.9
# `temperature` for classes. For numbers, the interval's half-width is max(floor, intercept + slope * prediction).
Calibration = Mapping[str, float]
_TEMPERATURES = np.geomspace(0.02, 20, 70)


@dataclass(frozen=True)
class Reading:
    labels: list[str] | list[float]
    # Per clip, each class's probability, or the low and high end of the interval.
    detail: np.ndarray


def calibrate(target: Target, outputs: np.ndarray, truth: np.ndarray, speakers: np.ndarray) -> dict[str, float]:
    known = ~np.isnan(truth) & (truth < len(target.classes) if target.classes else True)
    outputs, truth, count = outputs[known].astype(float), truth[known], len(np.unique(speakers[known]))
    if target.classes:
        # As if one more speaker had been a guess, so that a perfect score on a few does not become certainty.
        doubt = 1 / (count + 1)

        def loss(temperature: float) -> float:
            logs = _log_probabilities(outputs, temperature)
            return -(1 - doubt) * logs[np.arange(len(truth)), truth.astype(int)].mean() - doubt * logs.mean()

        return {"temperature": float(min(_TEMPERATURES, key=loss)) if count else 1.0}
    predicted, misses = outputs[:, 0], np.abs(outputs[:, 0] - truth)
    # Errors grow with the value: a child's age is missed by less than an adult's.
    slope = np.cov(predicted, misses)[0, 1] / predicted.var(ddof=1) if count >= 20 and predicted.std() > 1e-6 else 0.0
    shape = {"intercept": misses.mean() - slope * predicted.mean(), "slope": slope, "floor": misses.mean() / 4 + 1e-9}
    # The conformal quantile, corrected by the number of speakers since it is they who are independent.
    scale = np.quantile(misses / _half_width(shape, predicted), min(1.0, COVERAGE * (1 + 1 / count)))
    return {name: float(value * scale) for name, value in shape.items()}


def interpret(target: Target, calibration: Calibration, outputs: np.ndarray) -> Reading:
    decided = target.decide(outputs)
    if target.classes:
        return Reading(target.decode(decided), np.exp(_log_probabilities(outputs, calibration["temperature"])))
    half_width = _half_width(calibration, decided)
    low = (decided - half_width).clip(min=0 if target.lowest >= 0 else None)
    return Reading(target.decode(decided), np.stack([low, decided + half_width], axis=1))


def _log_probabilities(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return scipy.special.log_softmax(np.log(probabilities.astype(float).clip(min=1e-12)) / temperature, axis=1)


def _half_width(calibration: Calibration, predicted: np.ndarray) -> np.ndarray:
    return np.maximum(calibration["floor"], calibration["intercept"] + calibration["slope"] * predicted)
