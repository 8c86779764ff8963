"""Age groups: read as corpora spell them, and derived from exact ages."""

import math
import re
from itertools import pairwise

import pandas as pd

from speaker_platform.corpora.request import AgeGroups
from speaker_platform.corpora.text import fold, map_distinct

OLDEST = 120
# The groups as they are without --age-groups, which must change neither the split nor what --ages keeps.
DEFAULT_AGE_GROUP = "_default_age_group"
# Whether a clip was given a group and no exact age, even if that group is masked.
HAS_ONLY_A_GROUP = "_has_only_a_group"

# A group runs from its first age up to, not including, its second.
Span = tuple[float, float]
Spans = dict[str, Span]

_NAMES = ["under 10", "teens", "twenties", "thirties", "forties", "fifties", "sixties", "seventies", "eighties"]
DECADES: Spans = {name: (10 * n, 10 * n + 10) for n, name in enumerate(_NAMES)} | {"nineties": (90, math.inf)}
_FIVE = {name: DECADES[name] for name in _NAMES[1:6]}
_SCHEMES = {"decades": DECADES, "five": _FIVE, "six": _FIVE | {"60 and over": (60, math.inf)}}
_DECADE_NAMES = {span: name for name, span in DECADES.items()} | {(90, 100): "nineties"}
_AGE = r"([0-9]{1,3})"


def parse_age_group(text: str) -> str:
    """One name for each span of ages: 20-29 and 20s are twenties. A name such as `young` is only folded."""
    text = fold(text).replace("fourties", "forties")
    span = age_group_span(text)
    if span is None:
        return text
    return _DECADE_NAMES.get(span) or _name_of(span)


def age_group_span(text: str) -> Span | None:
    """The ages that the folded name of a group covers, if it says."""
    if text in DECADES:
        return DECADES[text]
    text = re.sub(r" ?(years?( old)?|yrs?|y|歳|岁)$", "", text)
    span = None
    if found := re.fullmatch(r"([1-9]0) ?(['\u2019]?s|代|대)", text):
        span = (int(found[1]), int(found[1]) + 10.0)
    elif found := re.fullmatch(rf"{_AGE} ?(?:[-_~\u2010-\u2014\u301c]|to) ?{_AGE}", text):
        span = (int(found[1]), int(found[2]) + 1.0) if int(found[1]) < int(found[2]) + 1 else None
    elif found := re.fullmatch(rf"\[{_AGE}, ?{_AGE}\)|\({_AGE}, ?{_AGE}\]", text):
        # As pandas.cut writes them.
        span = (int(found[1]), int(found[2])) if found[1] else (int(found[3]) + 1, int(found[4]) + 1.0)
    elif found := re.fullmatch(rf"(?:(<=|\u2264)|<|under|below) ?{_AGE}", text):
        span = (0, int(found[2]) + 1.0 if found[1] else int(found[2]))
    elif found := re.fullmatch(rf"(?:>=|\u2265) ?{_AGE}|{_AGE} ?(?:\+|plus|(?:and|or) (?:over|older|above|up))", text):
        span = (int(found[1] or found[2]), math.inf)
    elif found := re.fullmatch(rf"(?:>|over|above) ?{_AGE}", text):
        span = (int(found[1]) + 1, math.inf)
    return span if span and span[0] < min(span[1], OLDEST) else None


def age_spans(ages: pd.Series, groups: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The least and the greatest age that each clip's labels allow."""
    spans = {group: age_group_span(group) or (math.nan, math.nan) for group in groups.dropna().unique()}
    least = map_distinct(groups, lambda group: spans[group][0] if group in spans else math.nan, float)
    limit = map_distinct(groups, lambda group: spans[group][1] if group in spans else math.nan, float)
    return ages.fillna(least), ages.fillna(limit - 0.01)


def has_own_groups(ages: pd.Series, given: pd.Series) -> bool:
    """Whether the given groups are not all decades, and most clips with any kind of age have one."""
    only_exact = (ages.notna() & given.isna()).sum()
    return bool(given.count() > only_exact and not given.dropna().isin(DECADES).all())


def derive_age_groups(ages: pd.Series, given: pd.Series, scheme: AgeGroups) -> pd.Series:
    """Missing where the age lies outside every group, or a given group straddles two."""
    if scheme == "decades" and has_own_groups(ages, given):
        return given.fillna(in_own_groups(ages, given))
    least, greatest = age_spans(ages, given)
    groups = given.mask(given.notna())
    for name, (low, high) in _spans(scheme).items():
        groups = groups.mask((least >= low) & (greatest < high), name)
    return groups


def in_own_groups(ages: pd.Series, given: pd.Series) -> pd.Series:
    """A corpus with groups of its own must not have decades mixed in. An age takes the one group that covers it."""
    spans = {name: span for name in given.dropna().unique() if (span := age_group_span(name))}

    def group_of(age: float) -> str | None:
        covering = [name for name, (low, high) in spans.items() if low <= age < high]
        return covering[0] if len(covering) == 1 else None

    return map_distinct(ages, group_of)


def _spans(scheme: AgeGroups) -> Spans:
    if isinstance(scheme, str):
        return _SCHEMES[scheme]
    return {_name_of(span): span for span in pairwise([0, *scheme, math.inf])}


def _name_of(span: Span) -> str:
    low, high = span
    if high == math.inf:
        return f"{low:g} and over"
    # "18 to 29", because a spreadsheet turns "10-19" into a date.
    return f"under {high:g}" if low == 0 else f"{low:g} to {high - 1:g}"
