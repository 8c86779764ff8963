"""The speakers that a model has heard in training, and leaving them out of a corpus that it is scored on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.same_speaker import UNRELATED_IDS_HINT, Listing, number_recordings, number_speakers
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError

HEARD_FILE = "heard.parquet"


class NothingUnseen(PlatformError):
    """The model has heard every labelled speaker of a corpus that it was to be tested on."""


@dataclass(frozen=True)
class HeardClips:
    """The clips that a model was trained or chosen on, as digests of their audio and of their speakers' IDs.

    It is stored with the model, so it holds no ID, path or label. Somebody who already has an ID or a recording can
    find out whether it is among them, which is its purpose.
    """

    # An anonymous listing's columns; `corpus`, which is 0 for the search's own and one more for each adaptation; and
    # `is_test`, for a heard speaker's clip that was itself held out.
    clips: pd.DataFrame

    @classmethod
    def of(cls, listing: Listing) -> "HeardClips":
        """Of the speakers who have any clip outside the test split."""
        clips = listing.anonymous_clips().assign(corpus=0, is_test=listing.clips["split"] == "test")
        return cls(clips[~clips.groupby("speaker")["is_test"].transform("all")])

    def after(self, earlier: "HeardClips | None") -> "HeardClips":
        """These as the clips of an adaptation, added to those that the model had heard, if they are known."""
        if earlier is None:
            return HeardClips(self.clips.assign(corpus=1))
        return HeardClips(pd.concat([earlier.clips, self.clips.assign(corpus=earlier.clips["corpus"].max() + 1)]))

    @property
    def includes_search(self) -> bool:
        return bool((self.clips["corpus"] == 0).any())

    def save(self, model_folder: Path) -> None:
        self.clips.to_parquet(model_folder / HEARD_FILE, index=False, compression="zstd")

    @classmethod
    def load(cls, model_folder: Path) -> "HeardClips | None":
        """None for a model that does not have the file, as in format 1."""
        if not (path := model_folder / HEARD_FILE).exists():
            return None
        try:
            return cls(pd.read_parquet(path))
        except (pyarrow.ArrowException, OSError) as error:
            raise PlatformError(f"{path} is damaged: {error}") from error

    def has_speakers_of(self, other: Listing, *, unrelated_ids: bool) -> np.ndarray:
        """For each of the other's clips, whether its speaker was heard."""
        *own, others = number_speakers(*_listings(self.clips), other, unrelated_ids=unrelated_ids)
        return np.isin(others, np.concatenate(own))

    def has_recordings_of(self, other: Listing) -> np.ndarray:
        """For each of the other's clips, whether that very recording was heard."""
        *own, others = number_recordings(*_listings(self.clips[~self.clips["is_test"]]), other)
        return np.isin(others, np.concatenate(own))


def _listings(clips: pd.DataFrame) -> list[Listing]:
    return [Listing.of_anonymous(own) for _, own in clips.groupby("corpus")]


def without_heard(other: Corpus, own: HeardClips, asked_as: str) -> Corpus:
    """`other` with only unheard speakers in its test split, and a note on the rest. `asked_as` begins the error.

    Identification is tested on known speakers, so there only the recordings themselves are left out.
    """
    listing, identifies = Listing.of(other), other.tasks == ("speaker",)
    if identifies:
        heard = certain = own.has_recordings_of(listing)
    else:
        heard = own.has_speakers_of(listing, unrelated_ids=other.request.unrelated_speaker_ids)
        certain = own.has_speakers_of(listing, unrelated_ids=True)
    if not heard.any():
        return other
    kind, column = ("clip", "utterance") if identifies else ("speaker", "speaker")
    names = other.clips[column][heard].unique()
    hint = f" {UNRELATED_IDS_HINT}" if (heard & ~certain).any() else ""
    tasks = tuple(task for task in other.tasks if other.labels[task][~heard].notna().any())
    if not tasks:
        raise NothingUnseen(
            f"{asked_as} {some(other.request.data.values())}: nothing is left to score, since every labelled {kind} is "
            f"also in training or validation ({some(names)}).{hint}"
        )
    notes = [
        f"{other.name}: only heard {kind}s have {task}, which is not scored."
        for task in other.tasks
        if task not in tasks
    ]
    notes.append(
        f"{other.name}: not scoring {counted(len(names), kind)} of training or validation ({some(names)}).{hint}"
    )
    # Rows stay in place, because the features are found by row.
    clips = other.clips.assign(split=other.clips["split"].mask(heard, "train"))
    return replace(other, clips=clips, tasks=tasks, notes=(*other.notes, *notes))
