"""Everything that the user said about the corpus. It is stored with a search, so that the search can be repeated."""

from itertools import pairwise
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

AgeGroups = Literal["decades", "five", "six"] | tuple[int, ...]


class CorpusRequest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    data: dict[str, Path] = {}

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
