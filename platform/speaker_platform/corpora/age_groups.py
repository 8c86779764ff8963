"""Age groups, from exact ages or from the decades that Common Voice gives."""

import math
from itertools import pairwise

import pandas as pd

from speaker_platform.corpora.request import AgeGroups
from speaker_platform.corpora.text import map_distinct

# The groups as they are without --age-groups, which must change neither the split nor what --ages keeps.
DEFAULT_AGE_GROUP = "_default_age_group"

# Each group runs from its first age up to, not including, its second.
Spans = dict[str, tuple[float, float]]

_NAMES = ["under 10", "teens", "twenties", "thirties", "forties", "fifties", "sixties", "seventies", "eighties"]
DECADES: Spans = {name: (10 * n, 10 * n + 10) for n, name in enumerate(_NAMES)} | {"nineties": (90, math.inf)}
_FIVE = {name: DECADES[name] for name in _NAMES[1:6]}
_SCHEMES = {"decades": DECADES, "five": _FIVE, "six": _FIVE | {"60 and over": (60, math.inf)}}


def age_spans(ages: pd.Series, groups: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The least and the greatest age that each clip's labels allow."""
    known = _SCHEMES["six"] | DECADES
    least = map_distinct(groups, lambda group: known.get(group, (math.nan,) * 2)[0], float)
    limit = map_distinct(groups, lambda group: known.get(group, (math.nan,) * 2)[1], float)
    return ages.fillna(least), ages.fillna(limit - 0.01)


def derive_age_groups(ages: pd.Series, given: pd.Series, scheme: AgeGroups) -> pd.Series:
    """Missing where the age lies outside every group, or a given decade straddles two."""
    if scheme == "decades" and not given.dropna().isin(DECADES).all():
        return given  # The corpus has groups of its own, which decades must not be mixed into.
    least, greatest = age_spans(ages, given)
    groups = given.mask(given.notna())
    for name, (low, high) in _spans(scheme).items():
        groups = groups.mask((least >= low) & (greatest < high), name)
    return groups


def _spans(scheme: AgeGroups) -> Spans:
    if isinstance(scheme, str):
        return _SCHEMES[scheme]
    # "18 to 29", because a spreadsheet turns "10-19" into a date.
    between: Spans = {f"{low} to {high - 1}": (low, high) for low, high in pairwise(scheme)}
    return {f"under {scheme[0]}": (0, scheme[0]), **between, f"{scheme[-1]} and over": (scheme[-1], math.inf)}
