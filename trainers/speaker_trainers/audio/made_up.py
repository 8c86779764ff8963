"""A sound for what must be run on some audio, where it hardly matters which."""

import numpy as np


def made_up_voice(seconds: int, rate: int) -> np.ndarray:
    """A buzz that glides, swells and pauses. Always the same."""
    time = np.arange(seconds * rate) / rate
    periods = np.cumsum(170 + 70 * np.sin(2 * time)) / rate
    noise = np.random.default_rng(0).normal(0, 0.003, len(time))
    return (0.2 * (periods % 1 - 0.5) * np.sin(11 * time).clip(min=0) + noise).astype(np.float32)
