"""What a reader is given and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home

# The accent to use in a combination, where a corpus's own classes would overlap those of the others.
BROAD_ACCENT = "_broad_accent"


@dataclass(frozen=True)
class Source:
    """What a reader is given: the folder or file of one corpus, and the user's options."""

    root: Path
    request: CorpusRequest
    home: Home
    # Whether a table with both audio and embeddings is read for its embeddings.
    wants_embeddings: bool = False


@dataclass(frozen=True)
class Reading:
    """What a reader gives back: the clips that it found, not yet validated.

    `clips` is all text, as the corpus spells it: utterance, speaker, path and any other columns it has.

    `split` is train, validation, test or empty. A reason in `PROBLEM` or `UNWANTED` leaves the clip out, and
    `PLACE` says where it is listed. `start`, `end` and `channel` may instead all be numbers, from `with_segments`.
    """

    clips: pd.DataFrame
    notes: tuple[str, ...] = ()
    # For formats that many corpora share; otherwise the model is named after the reader.
    name: str | None = None
    # Tables of the user's own, which a manifest must never overwrite.
    tables: tuple[Path, ...] = ()
    # The names of their columns, before any was renamed.
    header: frozenset[str] = frozenset()
    # Those of their columns that say where clips start and end.
    cut_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reader:
    """One kind of corpus: the function that lists its clips, and what commands need to know about it."""

    read: Callable[[Source], Reading]
    default_tasks: tuple[str, ...]
    # Shown when the corpus cannot be found.
    how_to_get: str
    # Whether `--data` may be a file, and not only a folder.
    reads_a_file: bool = False


def require_lone_speakers(source: Source, lack: str, remedy: str = "Add them") -> None:
    """Refuses clips that name no speaker, unless the user has said that each is by a different person."""
    if not source.request.each_row_is_a_speaker:
        raise PlatformError(
            f"{lack}. Without speakers, one person could be on both sides of the split and flatter every score. "
            f"{remedy} or, if no two clips are by the same person, pass --each-row-is-a-speaker."
        )
