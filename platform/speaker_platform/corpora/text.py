"""Text as people type it, and text for people to read."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# A leading quote keeps a spreadsheet from running a cell as a formula. Plain negative numbers need none.
_FORMULA = r"(?!-[\d.]+$)'*[=+\-@\t\r]"


def column_name(text: str) -> str:
    """A header as an identifier: `Speaker ID` becomes `speaker_id`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).casefold()).strip("_")


def fold(text: str) -> str:
    """One spelling for labels that differ only in letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def without_zero_decimals(text: str) -> str:
    """Programs write the code 1 as 1.0 once its column has a gap."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", text)


def map_distinct(values: pd.Series, function: Callable[[Any], Any], dtype: Any = str) -> pd.Series:
    """`values.map(function)` at one call per distinct value; a million labels have few."""
    import pandas as pd  # Predicting from audio files does without it.

    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    mapped = pd.Series([function(value) for value in np.asarray(distinct, dtype=object)], dtype=dtype)
    return mapped.take(codes).set_axis(values.index)


def guard_formula(text: str) -> str:
    """Keeps a spreadsheet from running the text as a formula. `unguard_formula` undoes it."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def unguard_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and re.match(_FORMULA, text) else text


def unguard_formulas(table: pd.DataFrame) -> pd.DataFrame:
    guarded = [column for column in table if table[column].str.startswith("'").any()]
    return table.assign(**{column: map_distinct(table[column], unguard_formula) for column in guarded})


def printable(text: str) -> str:
    """Control characters spelled out, so that a label cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def excerpt(text: str, most: int = 80) -> str:
    """Users' text for a message: on one line, and short however long the cell."""
    text = text.strip()
    return printable(text[:most]) + ("..." if len(text) > most else "")


def some(values: Iterable[object], most: int = 3) -> str:
    """The first few values for a message, as in `a, b, c and 12 more`."""
    listed = list(values)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(excerpt(str(value), 500) for value in listed[:most]) + more


def counted(number: int, noun: str) -> str:
    """As in `1 clip` and `1,200 classes`."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"
