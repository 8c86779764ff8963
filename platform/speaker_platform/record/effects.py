"""Measured differences between two ways to train, as journals hold them."""

from typing import Literal

from pydantic import BaseModel

Value = bool | int | float | str
Verdict = Literal["better", "worse", "no difference shown"]


class Difference(BaseModel):
    """One config's score minus a reference's, on the same clips. Accuracies are in percent."""

    # Such as `age_mae` or `gender_accuracy`.
    metric: str
    # Of `difference`, `interval` and `smallest_detectable`. Empty for a column of the user's, whose unit is not known.
    unit: str
    score: float
    reference_score: float
    difference: float
    # 95%, for this difference alone.
    interval: tuple[float, float]
    # The verdict and the next two allow for the other differences that were measured with this one.
    verdict: Verdict
    p_value: float
    # A true difference of this size would have been found four times in five.
    smallest_detectable: float
    speakers: int

    def as_row(self) -> dict[str, object]:
        """For a CSV file, where the interval takes two columns."""
        return self.model_dump(exclude={"interval"}) | {"low": self.interval[0], "high": self.interval[1]}


class Effect(Difference):
    """What one task gains or loses when one setting of `trial` is changed from `reference` to `value`."""

    setting: str
    value: Value
    reference: Value
    family: str
    trial: int
    # Of each fold.
    seeds: int


class Unanswered(BaseModel):
    """A change that was to be measured and was not, or that cannot be made."""

    setting: str
    # None if the setting does not apply to the family, whatever its value.
    value: Value | None
    family: str
    reason: str


class RowDifference(Difference):
    """One row of a table against another."""

    trial: int
    reference_trial: int
