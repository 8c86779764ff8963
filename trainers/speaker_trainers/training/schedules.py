"""The learning rate of each step, and when to stop, as functions of the curve: there is no state to checkpoint."""

from collections.abc import Sequence

import numpy as np

from speaker_trainers.config import TrainingConfig

_WARM_UP_SHARE = 0.15


def learning_rates(config: TrainingConfig, costs: Sequence[float], steps: int) -> np.ndarray:
    """For the epoch after those whose costs are given."""
    if config.schedule == "constant":
        return np.full(steps, config.learning_rate)
    if config.schedule == "plateau":
        return np.full(steps, _rate_after_plateaus(config, costs))
    progress = (len(costs) + (np.arange(steps) + 0.5) / steps) / config.epochs
    decay = (1 + np.cos(np.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
    return config.learning_rate * np.where(progress < _WARM_UP_SHARE, progress / _WARM_UP_SHARE, decay)


def has_stalled(config: TrainingConfig, costs: Sequence[float]) -> bool:
    return bool(config.early_stopping and costs) and len(costs) - 1 - int(np.argmin(costs)) >= config.early_stopping


def _rate_after_plateaus(config: TrainingConfig, costs: Sequence[float]) -> float:
    rate, best, waited = config.learning_rate, np.inf, 0
    for cost in costs:
        best, waited = (cost, 0) if cost < best else (best, waited + 1)
        if waited > config.plateau_patience:
            rate, waited = min(rate, max(rate * config.plateau_factor, config.min_learning_rate)), 0
    return rate
