"""A column of the user's own as a target: a number to estimate or classes to tell apart."""

import re

import pandas as pd

from speaker_platform.corpora.labels import gives_no_value, parse_column, parse_number
from speaker_platform.corpora.text import fold, without_zero_decimals
from speaker_platform.errors import PlatformError

_MOST_CLASS_CODES = 10
_SHARE_OF_NUMBERS = 0.8


def parse_own_target(
    clips: pd.DataFrame, column: str, as_classes: bool | None
) -> tuple[pd.Series, pd.DataFrame, list[str]]:
    """The parsed column, its impossible values and a note on how it was understood where `as_classes` is None."""
    outside_test = clips["split"] != "test"
    text = clips[column][outside_test] if outside_test.any() else clips[column]
    counts = text.dropna().value_counts()
    counts = counts[[not gives_no_value(value) for value in counts.index]]
    numbers = {value: number for value in counts.index if (number := parse_number(value)) is not None}
    numeric = bool(numbers) and counts[list(numbers)].sum() >= _SHARE_OF_NUMBERS * counts.sum()
    codes = len(set(numbers.values())) <= _MOST_CLASS_CODES and all(map(float.is_integer, numbers.values()))

    notes = []
    if as_classes is None:
        as_classes = codes or not numeric
        if numeric:
            kind, other = ("classes", "--as-number") if as_classes else ("a number", "--as-classes")
            notes.append(f"{column} is learned as {kind}; {other} {column} changes that.")
    if as_classes:
        return *parse_column(clips, column, lambda value: without_zero_decimals(fold(value)), str), notes
    _refuse_thousands(column, list(counts.index))
    return *parse_column(clips, column, parse_number, float), notes


def _refuse_thousands(column: str, values: list[str]) -> None:
    with_comma = [value for value in values if "," in value]
    if with_comma and all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", value) for value in with_comma):
        raise PlatformError(
            f"Column {column}: the comma in {min(with_comma)} may mark decimals or thousands. "
            "Save the table without thousands separators and with decimal points."
        )
