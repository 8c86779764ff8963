"""From columns of text to labels: the standard ones, and any column of the user's own that is a task."""

import re
from collections.abc import Mapping

import pandas as pd

from speaker_platform.corpora.age_groups import age_group_span, parse_age_group
from speaker_platform.corpora.labels import (
    PARSERS,
    ambiguous_letters,
    apply_map,
    as_code,
    gives_no_value,
    is_blank,
    parse_column,
    parse_labels,
    parse_number,
)
from speaker_platform.corpora.speakers import may_be_placeholder
from speaker_platform.corpora.text import column_name, counted, excerpt, fold, map_distinct, some, without_zero_decimals
from speaker_platform.errors import PlatformError

# What stays the same from one of a speaker's clips to the next. Age does not.
_LASTING = ("gender", "accent")

_MOST_CLASS_CODES = 10
_SHARE_OF_NUMBERS = 0.8


def label_clips(
    clips: pd.DataFrame, maps: Mapping[str, Mapping[str, str]], *, letters_are_defined: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The clips with their standard labels parsed, the rows of `Corpus.masked`, and notes."""
    notes = []
    # Before any code is mapped: saying that H is male must not turn the M beside it into male as well.
    letters = ambiguous_letters(clips["gender"].unique(), letters_are_defined=letters_are_defined)
    letters -= set(map(as_code, maps.get("gender", {})))
    ambiguous = map_distinct(clips["gender"], lambda text: column_name(text) in letters, bool)
    for letter in sorted(letters):
        notes.append(f"the gender {letter.upper()} is male in some languages and female in others, so it is masked.")

    for column, meanings in maps.items():
        # The readers have seen to the split.
        if column in clips and column != "split":
            _check_meanings(column, meanings)
            present = set(map(as_code, clips[column].unique()))
            if absent := [code for code in meanings if as_code(code) not in present]:
                notes.append(f"no clip has the {column} {some(absent)} that --map names.")
            clips = clips.assign(**{column: apply_map(clips[column], meanings)})

    blanks = {column: map_distinct(clips[column], is_blank, bool) for column in _LASTING}
    clips, masked = parse_labels(clips, ambiguous)
    for column, blank in blanks.items():
        filled = _from_other_clips(clips[column], clips["speaker"], blank)
        if len(filled):
            clips[column] = clips[column].fillna(filled)
            notes.append(f"the blank {column} of {counted(len(filled), 'clip')} is that of the speaker's other clips.")
    return clips, masked, notes


def _check_meanings(column: str, meanings: Mapping[str, str]) -> None:
    for code, meaning in meanings.items():
        is_group = column == "age" and age_group_span(parse_age_group(meaning)) is not None
        if column in PARSERS and not (is_blank(meaning) or is_group) and PARSERS[column][0](meaning) is None:
            raise PlatformError(f"--map {column}={excerpt(code)}:{excerpt(meaning)}: that is no possible {column}.")


def _from_other_clips(values: pd.Series, speakers: pd.Series, blank: pd.Series) -> pd.Series:
    """For blank cells, the value on which all the speaker's other clips agree. A refusal to say is not a blank."""
    if not blank.any() or blank.all():
        return values[:0]
    distinct = pd.DataFrame({"speaker": speakers, "value": values})[~blank].drop_duplicates()
    agreed = distinct.drop_duplicates("speaker", keep=False).set_index("speaker")["value"]
    agreed = agreed[[not may_be_placeholder(speaker) for speaker in agreed.index]].dropna()
    return agreed.reindex(speakers[blank]).set_axis(speakers.index[blank]).dropna()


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
