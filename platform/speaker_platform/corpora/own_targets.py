"""A column of the user's own as a target: a number to estimate or classes to tell apart."""

import re

import pandas as pd

from speaker_platform.corpora.labels import gives_no_value, parse_column, parse_number
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.text import fold, without_zero_decimals
from speaker_platform.errors import PlatformError

_MOST_CLASS_CODES = 10
_SHARE_OF_NUMBERS = 0.8


def parse_own_target(
    clips: pd.DataFrame, column: str, request: CorpusRequest
) -> tuple[pd.Series, pd.DataFrame, list[str]]:
    """The parsed column, its impossible values and a note on how it was understood."""
    outside_test = clips["split"] != "test"
    text = clips[column][outside_test] if outside_test.any() else clips[column]
    counts = text.dropna().value_counts()
    counts = counts[[not gives_no_value(value) for value in counts.index]]
    numbers = {value: number for value in counts.index if (number := parse_number(value)) is not None}
    numeric = bool(numbers) and counts[list(numbers)].sum() >= _SHARE_OF_NUMBERS * counts.sum()
    codes = len(set(numbers.values())) <= _MOST_CLASS_CODES and all(map(float.is_integer, numbers.values()))

    if column in request.as_number or (numeric and not codes and column not in request.as_classes):
        _refuse_thousands(column, list(counts.index))
        notes = [] if column in request.as_number else [f"{column} is learned as a number (or --as-classes {column})."]
        return *parse_column(clips, column, parse_number, float), notes
    guessed = numeric and column not in request.as_classes
    notes = [f"{column} has few whole values, so it is learned as classes (or --as-number {column})."] * int(guessed)
    return *parse_column(clips, column, lambda value: without_zero_decimals(fold(value)), str), notes


def _refuse_thousands(column: str, values: list[str]) -> None:
    with_comma = [value for value in values if "," in value]
    if with_comma and all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", value) for value in with_comma):
        raise PlatformError(
            f"Column {column}: the comma in {min(with_comma)} may mark decimals or thousands. "
            "Save the table without thousands separators and with decimal points."
        )
