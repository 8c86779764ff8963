"""One vocabulary for the labels of every corpus. Each parser gives None for a value that is impossible."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from speaker_platform.corpora.age_groups import DECADES
from speaker_platform.corpora.text import column_name, fold, map_distinct
from speaker_platform.errors import PlatformError

_NOT_GIVEN = {"", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "--", "\u2013", "\u2014", "?", "??", "???"}
# In a column of the user's own these may be real classes.
_DECLINED = {"none", "nil", "do_not_wish_to_say", "prefer not to say", "not specified"}
_GENDERS = {
    **dict.fromkeys(["female", "f", "w", "woman", "girl", "feminine", "female_feminine", "famale"], "female"),
    **dict.fromkeys(["male", "m", "man", "boy", "masculine", "male_masculine"], "male"),
    **dict.fromkeys(["non_binary", "nonbinary", "nb"], "non-binary"),
    **{name: name for name in ["other", "intersex", "transgender", "diverse"]},
}
_SPLITS = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "devel", "development"], "validation"),
    **dict.fromkeys(["test", "testing", "tst", "eval", "evaluation"], "test"),
}
_OLDEST = 120
# Heights in inches, feet or metres all fall below this range.
_HEIGHTS_CM = (80, 250)


def is_blank(text: str) -> bool:
    return fold(text) in _NOT_GIVEN


def gives_no_value(text: str) -> bool:
    return fold(text) in _NOT_GIVEN | _DECLINED


def parse_number(text: str) -> float | None:
    try:
        number = float(fold(text).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_age(text: str) -> float | None:
    age = parse_number(re.sub(r"\s*(years?( old)?|yrs?|y)$", "", fold(text)))
    return age if age is not None and 0 < age <= _OLDEST else None


def parse_height(text: str) -> float | None:
    text = fold(text).strip('"')
    if imperial := re.fullmatch("([2-8])['\u2019] ?(0?[0-9]|1[01])(\u201d|'')?", text):
        return round(2.54 * (12 * int(imperial[1]) + int(imperial[2])), 2)
    height = parse_number(text.removesuffix("cm"))
    return height if height is not None and _HEIGHTS_CM[0] <= height <= _HEIGHTS_CM[1] else None


def parse_gender(text: str) -> str | None:
    return _GENDERS.get(column_name(text))


def parse_age_group(text: str) -> str:
    return fold(text).replace("fourties", "forties")


def split_in_name(name: str) -> str:
    """The split that a file or folder is named for, or empty. The last word counts: train_dev is validation."""
    return next((_SPLITS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _SPLITS), "")


def parse_splits(values: pd.Series, path: Path) -> pd.Series:
    """An unknown word is an error: as training data, those clips might be someone's test set."""
    splits = map_distinct(values, lambda value: "" if is_blank(value) else _SPLITS.get(fold(value)))
    if len(unknown := values[splits.isna()]):
        raise PlatformError(
            f"{path}, line {unknown.index[0]}: the split {unknown.iloc[0]!r} is not train, validation, dev or test."
        )
    return splits


_PARSERS: dict[str, tuple[Callable[[str], Any], type]] = {
    "age": (parse_age, float),
    "age_group": (parse_age_group, str),
    "gender": (parse_gender, str),
    "accent": (fold, str),
    "height_cm": (parse_height, float),
}
EXPECTED = {
    "age": f"years, above 0 and up to {_OLDEST}",
    "gender": "female, male, f, m or another gender spelled out",
    "height_cm": f"centimetres, from {_HEIGHTS_CM[0]} to {_HEIGHTS_CM[1]}",
}


def parse_column(
    clips: pd.DataFrame, column: str, parse: Callable[[str], Any], dtype: type
) -> tuple[pd.Series, pd.DataFrame]:
    """The parsed column, and its impossible values as rows of `Corpus.masked`."""
    absent = gives_no_value if column in _PARSERS or dtype is float else is_blank
    text = clips[column].fillna("")
    given = ~map_distinct(text, absent, bool)
    values = map_distinct(text, parse, dtype).where(given)
    impossible = given & values.isna()
    return values, clips.loc[impossible, ["utterance"]].assign(column=column, value=text[impossible])


def parse_labels(clips: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    # Common Voice, and tables made from it, put decades in the column `age`.
    decade = map_distinct(clips["age"], lambda age: parse_age_group(age) in DECADES, bool)
    clips = clips.assign(age=clips["age"].mask(decade, ""), age_group=clips["age_group"].mask(decade, clips["age"]))
    parsed = {column: parse_column(clips, column, *parser) for column, parser in _PARSERS.items()}
    masked = pd.concat([impossible for _, impossible in parsed.values()])
    return clips.assign(**{column: values for column, (values, _) in parsed.items()}), masked
