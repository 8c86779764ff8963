"""Speakers' IDs. They are text: 007 is not 7, and NA, None and Nan are somebody's initials or name."""

import re

import pandas as pd

from speaker_platform.corpora.text import fold, map_distinct, without_zero_decimals

# What a spreadsheet or a person leaves in place of an ID. It is nobody's name.
_NO_ID = re.compile(r"(?i)#?n/a|[-?]+")
# Names that may also stand for "not known", and so for many people.
_PLACEHOLDERS = ("na", "nan", "none", "null", "unknown")
# Kaldi and ESPnet put the speed of a perturbed copy before its speaker's ID, and some scripts put it after.
_SPEED_MARK = re.compile(r"^(sp\d\.\d+[-_])+|([-_]sp\d\.\d+)+$")
_REVERB_MARK = re.compile(r"^rev\d+[-_]|[-_](reverb|noise|music|babble)$")


def speaker_id(cell: str) -> str:
    return "" if _NO_ID.fullmatch(cell) else without_zero_decimals(cell)


def may_be_placeholder(speaker: str) -> bool:
    return fold(speaker) in _PLACEHOLDERS


def without_speed_mark(name: str) -> str:
    return _SPEED_MARK.sub("", name) or name


def without_any_mark(name: str) -> str:
    """These marks could be part of a name, so the result counts only where somebody has it as their ID."""
    return without_speed_mark(_REVERB_MARK.sub("", without_speed_mark(name)))


def one_spelling(speakers: pd.Series) -> pd.Series:
    """One ID for each person: `Anna` and `anna`, or `s3` and `sp0.9-s3`, on two sides of a split would be a leak."""
    people = {speaker: without_speed_mark(speaker) for speaker in speakers.unique()}
    known = set(people.values())
    for speaker in people:
        if (plain := without_any_mark(speaker)) in known:
            people[speaker] = plain
    spellings = {fold(person): person for person in sorted(people.values())}
    return map_distinct(speakers, lambda speaker: spellings[fold(people[speaker])])
