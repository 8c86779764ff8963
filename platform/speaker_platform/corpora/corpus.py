"""A corpus as a search uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.request import CorpusRequest
from speaker_trainers.features.embeddings import EMBEDDING_ENDING

SPLITS = ("train", "validation", "test")
SEGMENT_COLUMNS = ("start", "end", "channel")
LABEL_COLUMNS = ("age", "age_group", "gender", "accent", "height_cm")
COLUMNS = ("utterance", "speaker", "source", "split", "path", *SEGMENT_COLUMNS, *LABEL_COLUMNS)
# A digest of the decoded samples, and the speaker's ID as the corpus lists it. No user's column starts with `_`.
SOUND, LISTED_SPEAKER = "_sound", "_listed_speaker"
# Known only once the audio has been checked.
AUDIO_COLUMNS = ("key", "seconds", SOUND, LISTED_SPEAKER)
LEFT_OUT_COLUMNS = ("utterance", "path", "reason", "place", "value")
MASKED_COLUMNS = ("utterance", "column", "value", "place")

# Columns that clips have only while they are being read.
# Why a row cannot be used, or empty, and what it holds that is at fault.
PROBLEM, VALUE = "_problem", "_value"
# Why a sound clip is not used, or empty. Unlike `PROBLEM`, any number of these is in order.
UNWANTED = "_unwanted"
# The file and line of the row.
PLACE = "_place"


def column_of(task: str) -> str:
    return "height_cm" if task == "height" else task


def is_embedding(paths: pd.Series) -> pd.Series:
    """For each clip's path, whether it names a precomputed embedding and not audio."""
    return paths.str.lower().str.endswith(EMBEDDING_ENDING)


def are_embeddings(paths: pd.Series) -> bool:
    """Whether most of the paths that are given do."""
    return bool(is_embedding(paths).sum() * 2 > (paths != "").sum())


@dataclass(frozen=True, eq=False)
class Corpus:
    """The validated clips of one or more sources, with their split and the tasks that they can teach.

    `clips` has a row per clip and the `COLUMNS`, then any of the user's own. Once the audio has been checked, it has
    the `AUDIO_COLUMNS` too. Every clip that was dropped on the way is in `left_out`, with the reason.
    """

    name: str
    request: CorpusRequest
    clips: pd.DataFrame
    tasks: tuple[str, ...]
    synthetic: bool = False
    unseen_speakers: bool = True
    notes: tuple[str, ...] = ()
    left_out: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=LEFT_OUT_COLUMNS))
    # Impossible labels, which count as missing.
    masked: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=MASKED_COLUMNS))
    # The classes that each task learns. Other values stay in `clips` and are missing in `labels`.
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Default tasks are dropped where they cannot be learned; tasks asked for are errors.
    tasks_are_defaults: bool = False
    # Those of `notes` that are rewritten whenever the tasks are checked.
    task_notes: tuple[str, ...] = ()
    # Speakers whom the corpus itself puts in test. They are never moved.
    supplied_test_speakers: frozenset[str] = frozenset()
    # The user's own tables that it was read from.
    tables: tuple[Path, ...] = ()
    # Their columns that say where clips start and end.
    cut_by: tuple[str, ...] = ()
    # The file and line that list each clip, by utterance, for faults that are found later.
    places: pd.Series = field(default_factory=lambda: pd.Series(dtype=str))
    needs_a_task: bool = True
    test_only: bool = False
    # The split is that of a search that is being resumed, so no clip may move.
    split_is_pinned: bool = False
    # How many values each embedding has, once they have been checked. 0 for audio.
    embedding_width: int = 0

    @cached_property
    def holds_embeddings(self) -> bool:
        """Whether its clips are precomputed embeddings. Either all are or none is."""
        return are_embeddings(self.clips["path"])

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A column per task: float64 for regression, strings for classification, missing where masked."""
        labels = pd.DataFrame({task: self.clips[column_of(task)] for task in self.tasks}, index=self.clips.index)
        for task in self.classes.keys() & set(self.tasks):
            labels[task] = labels[task].where(labels[task].isin(self.classes[task]))
        return labels


def leave_out(clips: pd.DataFrame, reasons: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clips with no reason (missing or empty), and the others as rows of `Corpus.left_out`."""
    reasons = reasons.reindex(clips.index).fillna("")
    dropped = reasons != ""
    rows = clips[dropped]
    left_out = rows[["utterance", "path"]].assign(
        reason=reasons[dropped], place=rows.get(PLACE, ""), value=rows.get(VALUE, "")
    )
    return (clips[~dropped] if dropped.any() else clips), left_out


def reason_where(condition: pd.Series, reason: str) -> pd.Series:
    """Reasons for `leave_out`: `reason` where the condition holds, and empty elsewhere."""
    return pd.Series(reason, index=condition.index).where(condition, "")


def with_problem(
    clips: pd.DataFrame, faulty: pd.Series, reason: str | pd.Series, value: str | pd.Series = ""
) -> pd.DataFrame:
    """The clips with a `PROBLEM` and its `VALUE` in the `faulty` rows. A row keeps the first problem it is given."""
    clips = clips.assign(**{column: "" for column in (PROBLEM, VALUE) if column not in clips})
    new = faulty & (clips[PROBLEM] == "")
    if not new.any():
        return clips
    return clips.assign(**{PROBLEM: clips[PROBLEM].mask(new, reason), VALUE: clips[VALUE].mask(new, value)})


def place_column(label: str) -> str:
    """Holds the file and line of a label that comes from another file than its clip."""
    return f"{PLACE}_{label}"


def places_of(clips: pd.DataFrame, label: str) -> pd.Series:
    """The file and line that give each clip's label."""
    places = clips.reindex(columns=[place_column(label), PLACE], fill_value="").fillna("")
    return places[place_column(label)].mask(places[place_column(label)] == "", places[PLACE])
