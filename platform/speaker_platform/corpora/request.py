"""Everything that the user said about the corpus. It is stored with a search, so that the search can be repeated."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from speaker_platform.errors import PlatformError

AgeGroups = Literal["decades", "five", "six"] | tuple[int, ...]


def pattern_expression(pattern: str) -> re.Pattern[str]:
    """A --path-pattern as a regular expression for the end of a path, whose file ending it may leave out."""
    expression, columns = "", []
    for place, piece in enumerate(re.split(r"(\{[^{}]*\}|\*+)", pattern.replace("\\", "/").removeprefix("./"))):
        column = piece[1:-1].lower()
        if place % 2 == 0:
            expression += re.escape(piece)
        elif piece.startswith("*"):
            expression += "[^/]*?" if piece == "*" else ".*?"
        elif not re.fullmatch(r"[a-z][a-z0-9_]*", column) or column == "path":
            raise ValueError(f"{piece} is not the name of a column that a path can give")
        else:
            expression += f"(?P={column})" if column in columns else f"(?P<{column}>[^/]+?)"
            columns.append(column)
    if not columns:
        raise ValueError(
            "it names no column; write the speaker's part as {speaker} and the rest as *, as in {speaker}_*"
        )
    # As in a shell, **/ also stands for no folder at all.
    expression = expression.replace(".*?/", "(?:.*?/)?")
    return re.compile(rf"(?:^|/){expression}(?:\.\w+)?$", re.IGNORECASE)


class CorpusRequest(BaseModel):
    """The options that say which corpus to read, and how to label, filter and split it.

    Each field is the command's option of the same name. With the same files, an equal request gives the same corpus.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    data: dict[str, Path] = {}
    # A table with a row per speaker, by source.
    speakers: dict[str, Path] = {}

    # Such as {speaker}/*: which part of a file's path is which column.
    path_pattern: str | None = None
    # Our name for a column, and the table's.
    column: dict[str, str] = {}
    # What the codes of each column mean. In a combination the key may be SOURCE:COLUMN.
    map: dict[str, dict[str, str]] = {}
    # Columns that look like the bounds of a segment and are not.
    not_segments: tuple[str, ...] = ()

    split: Literal["auto", "speaker", "clip"] = "auto"
    split_seed: int = Field(default=0, ge=0, lt=2**63)
    # Equal speaker IDs in two corpora are different people.
    unrelated_speaker_ids: bool = False

    where: dict[str, tuple[str, ...]] = {}
    ages: tuple[int, int] | None = None
    max_clips_per_speaker: int | None = Field(default=None, ge=1)
    # For each column, the most clips that a class may have; None is the size of the median class.
    balance: dict[str, int | None] = {}

    age_groups: AgeGroups = "decades"
    min_class_speakers: int | None = Field(default=None, ge=1)
    as_classes: tuple[str, ...] = ()
    as_number: tuple[str, ...] = ()
    max_unusable: float = Field(default=0.3, ge=0, le=1)

    each_row_is_a_speaker: bool = False
    run_pipes: bool = False
    vctk_mic: Literal[1, 2] | None = None
    demo_speakers: int = Field(default=100, ge=1, le=100_000)
    demo_clips: int = Field(default=6, ge=1)

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(self.name.split("+"))

    def maps_of(self, source: str) -> dict[str, dict[str, str]]:
        """The meanings of codes in one source, by column. TIMIT's M is not the M of a table that it is joined with."""
        users_own = [name for name in self.sources if name in ("csv", "kaldi") or name in self.speakers]
        maps = {}
        for key, meanings in self.map.items():
            named, _, column = key.rpartition(":")
            if named and named not in self.sources:
                raise PlatformError(f"--map names {named!r}, which is not part of {self.name}.")
            if not named and len(users_own) > 1:
                raise PlatformError(f"Say whose codes --map {column} explains, as in --map {users_own[0]}:{column}=...")
            applies_to = [named] if named else (users_own or self.sources)
            if source in applies_to:
                maps[column] = meanings
        return maps

    @field_validator("path_pattern")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            pattern_expression(pattern)
        return pattern

    @field_validator("age_groups")
    @classmethod
    def _edges_rise(cls, groups: AgeGroups) -> AgeGroups:
        if isinstance(groups, tuple) and (not groups or any(low >= high for low, high in pairwise(groups))):
            raise ValueError("the edges must rise")
        return groups

    @field_validator("ages")
    @classmethod
    def _youngest_first(cls, ages: tuple[int, int] | None) -> tuple[int, int] | None:
        if ages and ages[0] > ages[1]:
            raise ValueError("the youngest age must come first")
        return ages
