"""What a model predicts, and labels as numbers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from speaker_trainers.arrays import namespace

if TYPE_CHECKING:
    import pandas as pd

_DISTRIBUTION_BINS = 32
# Ridge regression fits a class as 0, or as this times the number of classes. That is linear discriminant analysis's
# scale for a fit that explains half of the variance, so the outputs can serve as logits.
LOGIT_PER_CLASS = 2.0


def loss_problem(loss: str, is_classification: bool) -> str:
    """Why a loss does not suit a task, or nothing."""
    if is_classification and loss not in ("auto", "cross_entropy"):
        return f"loss {loss} is for numbers, and this task has classes: use auto or cross_entropy"
    if not is_classification and loss == "cross_entropy":
        return "loss cross_entropy is for classes, and this task is a number: use auto, l1, mse or distribution"
    return ""


@dataclass(frozen=True)
class Target:
    """What one task predicts, and how its labels become numbers. It is a classification if it has classes.

    Everything here is learned from training rows, and is stored with the model.
    """

    classes: tuple[str, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0
    lowest: float = 0.0
    highest: float = 0.0
    # The best guess without audio: the median, or the number of the most frequent class.
    baseline: float = 0.0

    @classmethod
    def fit(cls, labels: "pd.Series") -> "Target":
        known = labels.dropna()
        if known.dtype.kind == "f":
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

    def head_size(self, loss: str) -> int:
        return _DISTRIBUTION_BINS if loss == "distribution" else self.outputs

    def bins(self, scale: str) -> np.ndarray:
        """The scaled labels that the outputs of a `distribution` head stand for."""
        low, high = self.scaled(np.array([self.lowest, self.highest]), scale)
        return np.linspace(low, high, _DISTRIBUTION_BINS)

    def encode(self, labels: "pd.Series") -> np.ndarray:
        """Floats, NaN where missing. Classes unseen in training get numbers that are never predicted."""
        if not self.classes:
            return labels.to_numpy(float, na_value=np.nan)
        unseen = sorted(set(labels.dropna()) - set(self.classes))
        numbers = {name: number for number, name in enumerate((*self.classes, *unseen))}
        return labels.astype(object).map(numbers).to_numpy(float)

    def scaled(self, labels: np.ndarray, scale: str) -> np.ndarray:
        """What a regression's head learns to give. Near the mean, one unit is one deviation on either scale."""
        if scale != "log":
            return (labels - self.mean) / self.deviation
        if self.lowest < 0:
            raise ValueError(f"scale log needs labels of 0 or more, not {self.lowest}")
        return (np.log1p(labels) - np.log1p(self.mean)) * (1 + self.mean) / self.deviation

    def within_range(self, outputs: np.ndarray) -> np.ndarray:
        """Keeps numbers within the range of the training labels."""
        return outputs if self.classes else namespace(outputs).clip(outputs, self.lowest, self.highest)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """From a network's outputs, or a mean of such, to one encoded label per clip."""
        return outputs.argmax(axis=1).astype(float) if self.classes else outputs[:, 0]

    def decode(self, encoded: np.ndarray) -> list[str] | list[float]:
        return [self.classes[int(number)] for number in encoded] if self.classes else encoded.tolist()
