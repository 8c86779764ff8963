"""One source of a corpus: read, validated and filtered."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.age_groups import (
    DECADES,
    DEFAULT_AGE_GROUP,
    HAS_ONLY_A_GROUP,
    derive_age_groups,
    has_own_groups,
)
from speaker_platform.corpora.corpus import AUDIO_COLUMNS, LABEL_COLUMNS
from speaker_platform.corpora.demo import is_synthetic
from speaker_platform.corpora.labelling import label_clips
from speaker_platform.corpora.readers import READERS
from speaker_platform.corpora.readers.reader import BROAD_ACCENT, Source
from speaker_platform.corpora.readers.speaker_table import with_users_speakers
from speaker_platform.corpora.request import AgeGroups
from speaker_platform.corpora.segments import IMPOSSIBLE_SEGMENT, cut_advice
from speaker_platform.corpora.selection import filter_clips
from speaker_platform.corpora.speakers import may_be_placeholder
from speaker_platform.corpora.text import counted, excerpt, printable, some
from speaker_platform.corpora.validation import validate_clips
from speaker_platform.errors import PlatformError


@dataclass(frozen=True)
class Part:
    """The clips of one source, and what was left out or masked on the way."""

    name: str
    clips: pd.DataFrame
    left_out: pd.DataFrame
    masked: pd.DataFrame
    notes: tuple[str, ...]
    synthetic: bool
    tables: tuple[Path, ...]
    header: frozenset[str]
    cut_by: tuple[str, ...]


def read_source(name: str, source: Source) -> Part:
    """Runs the reader of this name, then validates, labels and filters its clips."""
    request = source.request
    try:
        reading = READERS[name].read(source)
        if name in request.speakers:
            reading = with_users_speakers(reading, name, request)
    except OSError as error:
        raise PlatformError(f"Cannot read {error.filename or source.root}: {error.strerror or error}.") from None
    clips, faulty, unwanted = validate_clips(reading.clips.drop(columns=list(AUDIO_COLUMNS), errors="ignore"))
    skipped = pd.concat([faulty, unwanted])
    advice = cut_advice(reading.cut_by) if (faulty["reason"] == IMPOSSIBLE_SEGMENT).any() else ""
    if clips.empty:
        raise PlatformError(f"{source.root} has no usable clips.{_commonest_reason(skipped)}{advice}")
    if len(faulty) > request.max_unusable * (len(faulty) + len(clips)):
        raise PlatformError(
            f"{source.root}: only {counted(len(clips), 'clip')} can be used.{_commonest_reason(faulty)}{advice} "
            "To go on with the rest, pass --max-unusable 1."
        )
    letters_are_defined = name != "csv" and name not in request.speakers
    clips, masked, remarks = label_clips(clips, request.maps_of(name), letters_are_defined=letters_are_defined)
    given_groups = clips["age_group"]
    clips[HAS_ONLY_A_GROUP] = clips["age"].isna() & given_groups.notna()
    clips[DEFAULT_AGE_GROUP] = derive_age_groups(clips["age"], given_groups, "decades")
    clips["age_group"] = derive_age_groups(clips["age"], given_groups, request.age_groups)
    notes = [*reading.notes, *_left_out_notes(name, skipped), *_label_notes(name, clips)]
    notes += [f"{name}: {remark}" for remark in remarks]
    notes += [f"{name}: {remark}" for remark in _age_group_remarks(clips, given_groups, request.age_groups)]

    combined = len(request.sources) > 1
    clips["source"] = name if combined else clips["source"].mask(clips["source"] == "", name)
    clips, filtered = filter_clips(clips, request)
    if clips.empty:
        raise PlatformError(f"The filters leave nothing of {source.root}.{_commonest_reason(filtered)}")
    left_out = pd.concat([skipped, filtered])
    if combined:
        clips, left_out, masked = (_prefixed(table, name) for table in (clips, left_out, masked))
    model_name = re.sub(r"[^A-Za-z0-9_-]+", "-", reading.name or name).strip("-_") or name
    synthetic = is_synthetic(clips["path"])
    return Part(
        model_name, clips, left_out, masked, tuple(notes), synthetic, reading.tables, reading.header, reading.cut_by
    )


def _age_group_remarks(clips: pd.DataFrame, given: pd.Series, scheme: AgeGroups) -> list[str]:
    remarks, ungrouped = [], clips["age_group"].isna()
    if scheme == "decades" and has_own_groups(clips["age"], given):
        if outside := (ungrouped & clips["age"].notna()).sum():
            remarks.append(
                f"the age groups are the corpus's own. The exact age of {counted(outside, 'clip')} falls in no "
                "single one of them, and so has no group; --age-groups sets others."
            )
    elif scheme == "decades" and not given.dropna().isin(DECADES).all():
        remarks.append("the age groups are decades, since no more than half of the clips have a group of their own.")
    if len(masked := given[ungrouped].dropna()):
        remarks.append(
            f"the age group of {counted(len(masked), 'clip')} fits none of --age-groups and is masked "
            f"({some(masked.unique())})."
        )
    return remarks


def with_broad_accents(clips: pd.DataFrame) -> pd.DataFrame:
    if BROAD_ACCENT not in clips:
        return clips
    broad = clips[BROAD_ACCENT]
    return clips.assign(accent=clips["accent"].mask(broad.notna(), broad.mask(broad == "")))


def _prefixed(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table.assign(
        **{column: f"{name}/" + table[column] for column in ("utterance", "speaker") if column in table}
    )


def _commonest_reason(left_out: pd.DataFrame) -> str:
    if left_out.empty:
        return " It lists none."
    reason = left_out["reason"].mode()[0]
    rows = left_out[left_out["reason"] == reason]
    return f" Left out: {counted(len(rows), 'clip')}, because: {printable(reason)} ({first_example(rows)})."


def _left_out_notes(name: str, left_out: pd.DataFrame) -> list[str]:
    groups = sorted(left_out.groupby("reason"), key=lambda group: -len(group[1]))
    return [
        f"{name}: {counted(len(rows), 'clip')} left out: {reason} ({first_example(rows)})." for reason, rows in groups
    ]


def first_example(rows: pd.DataFrame) -> str:
    """The file, line and value of the first row of `Corpus.left_out` or `Corpus.masked`."""
    first = rows.iloc[0]
    value = excerpt(first["value"] or first["utterance"])
    example = ": ".join(filter(None, [first["place"], value]))
    if len(rows) > 1 and first["place"]:
        return f"first at {example}"
    return example


def _label_notes(name: str, clips: pd.DataFrame) -> list[str]:
    notes = []
    genders = clips["gender"].groupby(clips["speaker"]).nunique()
    if len(mixed := genders.index[genders > 1]):
        notes.append(
            f"{name}: {counted(len(mixed), 'speaker')} with more than one gender ({some(mixed)}); "
            "each clip keeps its own label."
        )
    if doubtful := sorted(filter(may_be_placeholder, genders.index)):
        notes.append(f"{name}: {some(doubtful)} is read as a speaker's name. If it means nobody, leave the cell empty.")
    labelled = clips[list(LABEL_COLUMNS)].notna().any(axis="columns")
    if labelled.any() and (unlabelled := (~labelled).sum()):
        notes.append(f"{name}: {counted(unlabelled, 'clip')} with no age, gender, accent or height.")
    return notes
