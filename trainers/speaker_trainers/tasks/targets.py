"""What a model predicts, and labels as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Target:
    """A classification if it has classes, else a regression. Everything here is learned from training rows."""

    classes: tuple[str, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0
    lowest: float = 0.0
    highest: float = 0.0
    # The best guess without audio: the median, or the number of the most frequent class.
    baseline: float = 0.0

    @classmethod
    def fit(cls, labels: pd.Series) -> "Target":
        known = labels.dropna()
        if pd.api.types.is_float_dtype(known):
            return cls(
                mean=float(known.mean()),
                deviation=float(known.std(ddof=0)) or 1.0,
                lowest=float(known.min()),
                highest=float(known.max()),
                baseline=float(known.median()),
            )
        classes, counts = np.unique(known.to_numpy(str), return_counts=True)
        return cls(classes=tuple(classes.tolist()), baseline=float(counts.argmax()))

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def encode(self, labels: pd.Series) -> np.ndarray:
        """Floats, NaN where missing. Classes unseen in training get numbers that are never predicted."""
        if not self.classes:
            return labels.to_numpy(float, na_value=np.nan)
        unseen = sorted(set(labels.dropna()) - set(self.classes))
        numbers = {name: number for number, name in enumerate((*self.classes, *unseen))}
        return labels.astype(object).map(numbers).to_numpy(float)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """From a head's [clips, outputs] to one encoded label per clip."""
        if self.classes:
            return outputs.argmax(axis=1).astype(float)
        return (outputs[:, 0].astype(float) * self.deviation + self.mean).clip(self.lowest, self.highest)

    def decode(self, encoded: np.ndarray) -> list[str] | list[float]:
        return [self.classes[int(number)] for number in encoded] if self.classes else encoded.tolist()
