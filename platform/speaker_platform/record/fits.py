"""What a fit is: whose config, on which data and with which seed. Journals hold these descriptions."""

import json
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from speaker_platform.files import digest

FOLDS = 5


class FitData(BaseModel):
    """The clips and labels that a fit learns from. Test speakers are never among them.

    The views of each clip that it sees, such as noisy copies, are settings like any other, so its config has those.
    """

    model_config = ConfigDict(frozen=True)

    # Empty for the search's own.
    corpus: str = ""
    # The model that made the labels. Empty for the corpus's own labels.
    labelled_by: str = ""
    # `training` speakers, checked against the validation speakers after each epoch; or both kinds as one
    # `development` set, with no such check.
    speakers: Literal["training", "development"] = "training"
    # The cross-validation fold that is left out of the development speakers.
    held_out_fold: int | None = Field(default=None, ge=0, lt=FOLDS)
    # Whether each fold is left out in turn, in one fit. That stores the held-out outputs, and no weights.
    is_every_fold: bool = False
    # The part of those speakers that is trained on. A smaller share is contained in a larger one.
    share: float = Field(default=1.0, gt=0, le=1)
    # Samples of this many clips, spread over the speakers, in place of all.
    most_training_clips: int | None = None
    most_validation_clips: int | None = None

    @classmethod
    def all_development(cls) -> "FitData":
        return cls(speakers="development")

    @classmethod
    def without_fold(cls, number: int) -> "FitData":
        return cls(speakers="development", held_out_fold=number)

    @classmethod
    def every_fold(cls) -> "FitData":
        return cls(speakers="development", is_every_fold=True)

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if (self.held_out_fold is not None or self.is_every_fold) and self.speakers != "development":
            raise ValueError("only the development speakers are divided into folds")
        return self


class Fit(BaseModel):
    """One training run. `Fit(trial=3)` is trial 3 itself; the other fields say how a further run differs from it."""

    model_config = ConfigDict(frozen=True)

    trial: int
    # None for the trial's own data.
    data: FitData | None = None
    # Which of the seeds derived from the trial's. 0 is the trial's own.
    repeat: int = Field(default=0, ge=0)
    # A dumped TrialConfig to train in place of the trial's.
    config: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        """What its files are called. Equal fits have equal names in every release, and a name is never parsed."""
        if self.data is None and self.config is None and not self.repeat:
            return str(self.trial)
        data = self.data.model_dump(exclude_defaults=True) if self.data else {}
        speakers, fold = data.pop("speakers", None), data.pop("held_out_fold", None)
        if self.data is None:
            rows = "own"
        elif data.pop("is_every_fold", False):
            rows = "folds"
        elif speakers is None:
            rows = "training"
        else:
            rows = "all" if fold is None else f"fold{fold}"
        name = f"{self.trial}-{rows}-{self.repeat}"
        if data or self.config is not None:
            name += "-" + digest(json.dumps([data, self.config], sort_keys=True).encode())[:16]
        return name

    def __hash__(self) -> int:
        return hash(self.name)
