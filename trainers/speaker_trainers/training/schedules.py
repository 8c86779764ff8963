"""The learning rate of each step, as a function of the curve so far: there is no state to checkpoint."""

import numpy as np

from speaker_trainers.config import TrainingConfig

_WARM_UP_SHARE = 0.15


def learning_rates(config: TrainingConfig, costs: list[float], steps: int) -> np.ndarray:
    """For the epoch after those whose validation costs are given."""
    if config.schedule == "constant":
        return np.full(steps, config.learning_rate)
    progress = (len(costs) + (np.arange(steps) + 0.5) / steps) / config.epochs
    decay = (1 + np.cos(np.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
    return config.learning_rate * np.where(progress < _WARM_UP_SHARE, progress / _WARM_UP_SHARE, decay)
