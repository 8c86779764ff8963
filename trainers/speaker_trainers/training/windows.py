"""Which frames of each clip are read. Windows are [3, count]: each one's row, first frame and number of frames."""

import numpy as np

from speaker_trainers.config import TrialConfig


def cropped(
    config: TrialConfig, lengths: np.ndarray, rows: np.ndarray, random: np.random.Generator | None = None
) -> np.ndarray:
    """One window per row. Fixed unless `random` is given."""
    counts = np.minimum(lengths[rows], config.window_frames)
    spare = lengths[rows] - counts
    if config.length.crop == "random":
        starts = spare // 2 if random is None else random.integers(0, spare + 1)
    else:
        starts = spare if config.length.crop == "left" else np.zeros_like(spare)
    return np.stack([rows, starts, counts]).astype(np.int64)


def evaluated(config: TrialConfig, lengths: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The windows of the rows in order, and how many each row has."""
    if config.length.evaluate == "crop":
        return cropped(config, lengths, rows), np.ones(len(rows), int)
    per_row = -(-lengths[rows] // config.window_frames)
    rows = rows.repeat(per_row)
    numbers = np.arange(len(rows)) - (per_row.cumsum() - per_row).repeat(per_row)
    counts = np.minimum(lengths[rows], config.window_frames)
    # They overlap evenly, so that the last is as long as the others.
    starts = (lengths[rows] - counts) * numbers // (per_row - 1).clip(min=1).repeat(per_row)
    return np.stack([rows, starts, counts]).astype(np.int64), per_row
