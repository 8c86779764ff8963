"""One vocabulary for the labels of every corpus: ages, genders, accents, heights and splits.

Each parser takes a cell's text, and returns None for a value that is impossible. Age groups are in `age_groups`.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import pandas as pd

from speaker_platform.corpora.age_groups import OLDEST, age_group_span, parse_age_group
from speaker_platform.corpora.corpus import places_of
from speaker_platform.corpora.text import column_name, excerpt, fold, map_distinct, without_zero_decimals
from speaker_platform.errors import PlatformError

_NOT_GIVEN = {"", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "--", "\u2013", "\u2014", "?", "??", "???"}
# In a column of the user's own these may be real classes.
_DECLINED = {"none", "nil", "do_not_wish_to_say", "prefer not to say", "not specified"}
_SPLITS = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "devel", "development"], "validation"),
    **dict.fromkeys(["test", "testing", "tst", "eval", "evaluation"], "test"),
}
# Heights in inches, feet or metres all fall below this range.
_HEIGHTS_CM = (80, 250)
_EXPECTED = {
    "age": f"years, above 0 and up to {OLDEST}, or a group such as 20-29",
    "gender": "female, male, child or another gender spelled out, or f beside m",
    "height_cm": f"centimetres, from {_HEIGHTS_CM[0]} to {_HEIGHTS_CM[1]}",
}

_ENGLISH_GENDERS = {
    **dict.fromkeys(["female", "f", "w", "woman", "girl", "feminine", "female_feminine", "famale"], "female"),
    **dict.fromkeys(["male", "m", "man", "boy", "masculine", "male_masculine"], "male"),
    **dict.fromkeys(["child", "children", "kid"], "child"),
    **dict.fromkeys(["non_binary", "nonbinary", "nb"], "non-binary"),
    **{name: name for name in ["other", "intersex", "transgender", "diverse"]},
}
_GENDERS = {
    **_ENGLISH_GENDERS,
    **dict.fromkeys(["weiblich", "frau", "femme", "féminin", "femenino", "feminino", "mujer", "mulher"], "female"),
    **dict.fromkeys(["männlich", "mann", "homme", "masculin", "masculino", "hombre", "homem", "varón"], "male"),
    **dict.fromkeys(["女", "女性"], "female"),
    **dict.fromkeys(["男", "男性"], "male"),
}
# Beside these, M is the Spanish mujer or the Portuguese mulher.
_M_MAY_BE_FEMALE = {"h", "v", "hombre", "homem", "varón", "varon", "mujer", "mulher"}

# One name for each accent of English, which Common Voice has renamed over time and other corpora spell their own way.
_ACCENT_SPELLINGS = {
    "united states": ["us", "usa", "american", "united states english"],
    "england": ["english", "england english"],
    "canada": ["canadian", "canadian english"],
    "australia": ["australian", "australian english"],
    "new zealand": ["newzealand", "new zealand english"],
    "ireland": ["irish", "irish english"],
    "northern ireland": ["northernirish", "northern irish"],
    "scotland": ["scottish", "scottish english"],
    "wales": ["welsh", "welsh english"],
    "south asia": ["india", "indian", "india and south asia (india, pakistan, sri lanka)"],
    "southern africa": [
        "african",
        "southafrican",
        "south africa",
        "southern african (south africa, zimbabwe, namibia)",
    ],
    "philippines": ["filipino"],
    "singapore": ["singaporean english"],
    "malaysia": ["malaysian english"],
    "hong kong": ["hongkong", "hong kong english"],
    "west indies": ["bermuda", "west indies and bermuda (bahamas, bermuda, jamaica, trinidad)"],
    "south atlantic": ["southatlandtic", "south atlantic (falkland islands, saint helena)"],
}
_ACCENTS = {spelling: name for name, spellings in _ACCENT_SPELLINGS.items() for spelling in (name, *spellings)}


def is_blank(text: str) -> bool:
    """Whether a cell says that the value is not known, as `n/a` does."""
    return fold(text) in _NOT_GIVEN


def gives_no_value(text: str) -> bool:
    """Whether a cell is blank, or says that the speaker declined to answer."""
    return fold(text) in _NOT_GIVEN | _DECLINED


def parse_number(text: str) -> float | None:
    try:
        number = float(fold(text).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def parse_age(text: str) -> float | None:
    age = parse_number(re.sub(r" ?(years?( old)?|yrs?|y)$", "", fold(text)))
    return age if age is not None and 0 < age <= OLDEST else None


def parse_height(text: str) -> float | None:
    text = fold(text).strip('"')
    if imperial := re.fullmatch("([2-8])['\u2019] ?(0?[0-9]|1[01])(\u201d|'')?", text):
        return round(2.54 * (12 * int(imperial[1]) + int(imperial[2])), 2)
    height = parse_number(text.removesuffix("cm"))
    return height if height is not None and _HEIGHTS_CM[0] <= height <= _HEIGHTS_CM[1] else None


def parse_gender(text: str) -> str | None:
    return _GENDERS.get(column_name(text))


def ambiguous_letters(values: Iterable[str], *, letters_are_defined: bool) -> set[str]:
    """The letters of a column whose meaning its other values do not settle.

    `letters_are_defined` is for formats, such as Kaldi's and TIMIT's, which say that their letters are m and f.
    """
    seen = set(map(column_name, values))
    letters = set()
    has_english_company = any(_ENGLISH_GENDERS.get(value) in ("female", "male") for value in seen - {"m"})
    if seen & _M_MAY_BE_FEMALE or not (letters_are_defined or has_english_company):
        letters.add("m")
    # Beside N, for nő, F is the Hungarian férfi: a man.
    if "n" in seen and not seen & {"m", "male", "female"}:
        letters.add("f")
    return letters & seen


def english_accent(text: str) -> str | None:
    return _ACCENTS.get(fold(text))


def as_code(text: str) -> str:
    """One spelling for a class or a code: 1 and 1.0, or F and f."""
    return without_zero_decimals(fold(text))


def apply_map(values: pd.Series, meanings: Mapping[str, str]) -> pd.Series:
    """Each code of --map replaced by its meaning."""
    by_code = {as_code(code): meaning for code, meaning in meanings.items()}
    return map_distinct(values, lambda value: by_code.get(as_code(value), value))


def split_in_name(name: str) -> str:
    """The split that a file or folder is named for, or empty. The last word counts: train_dev is validation."""
    return next((_SPLITS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _SPLITS), "")


def parse_splits(values: pd.Series, places: pd.Series, meanings: Mapping[str, str] | None = None) -> pd.Series:
    """An unknown word is an error: as training data, those clips might be someone's test set."""
    words = apply_map(values, meanings or {})
    splits = map_distinct(words, lambda word: "" if is_blank(word) else _SPLITS.get(fold(word)))
    if len(unknown := words[splits.isna()]):
        word = excerpt(unknown.iloc[0])
        raise PlatformError(
            f"{places[splits.isna()].iloc[0]}: the split '{word}' is not train, validation, dev or test. "
            f"In a table of your own, say which it is with --map split={word}:test or the like."
        )
    return splits


PARSERS: dict[str, tuple[Callable[[str], Any], type]] = {
    "age": (parse_age, float),
    "age_group": (parse_age_group, str),
    "gender": (parse_gender, str),
    "accent": (fold, str),
    "height_cm": (parse_height, float),
}


def expectation(column: str, impossible: Collection[str]) -> str:
    """What a column should hold, and how to say what its `impossible` values mean."""
    expected = f"expected {_EXPECTED.get(column, 'a number')}"
    codes = sorted({as_code(value) for value in impossible})
    if column == "gender" and len(codes) == 2 and all(len(code) <= 3 for code in codes):
        first, second = map(excerpt, codes)
        return f"{expected}. Say what they mean with --map gender={first}:male,{second}:female or the other way round"
    example = "MEANING" if column in ("gender", "age") else "NUMBER"
    return f"{expected}. If they are codes, pass --map {column}={excerpt(codes[0], 20)}:{example},..."


def parse_column(
    clips: pd.DataFrame, column: str, parse: Callable[[str], Any], dtype: type, doubtful: pd.Series | bool = False
) -> tuple[pd.Series, pd.DataFrame]:
    """The parsed column, and its impossible values as rows of `Corpus.masked`. So are those marked `doubtful`."""
    absent = gives_no_value if column in PARSERS or dtype is float else is_blank
    text = clips[column].fillna("")
    given = ~map_distinct(text, absent, bool)
    values = map_distinct(text, parse, dtype).mask(~given | doubtful)
    impossible = given & values.isna()
    rows = clips[impossible]
    return values, rows[["utterance"]].assign(column=column, value=rows[column], place=places_of(rows, column))


def parse_labels(clips: pd.DataFrame, ambiguous_genders: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clips with their standard labels parsed, and the impossible ones as rows of `Corpus.masked`."""
    # Common Voice and many surveys put groups in the column `age`.
    is_group = map_distinct(clips["age"], lambda age: age_group_span(parse_age_group(age)) is not None, bool)
    clips = clips.assign(age=clips["age"].mask(is_group, ""), age_group=clips["age_group"].mask(is_group, clips["age"]))
    parsed = {
        column: parse_column(clips, column, parse, dtype, ambiguous_genders if column == "gender" else False)
        for column, (parse, dtype) in PARSERS.items()
    }
    masked = pd.concat([impossible for _, impossible in parsed.values()])
    return clips.assign(**{column: values for column, (values, _) in parsed.items()}), masked
