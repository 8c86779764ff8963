"""Labels kept per speaker, joined to the clips found on disk."""

from pathlib import Path

import pandas as pd

from speaker_platform.corpora.readers.reader import Reading
from speaker_platform.corpora.tables import by_key
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError


def with_speaker_labels(clips: pd.DataFrame, speakers: pd.DataFrame, path: Path) -> Reading:
    """Both tables have a column `speaker`; `speakers` was read from `path` and is indexed by its lines."""
    speakers = by_key(speakers, "speaker", path)
    absent = sorted(set(clips["speaker"]) - set(speakers.index))
    if len(absent) == clips["speaker"].nunique():
        listed = some(speakers.index) or "nobody"
        raise PlatformError(f"{path} lists none of the speakers who have audio ({some(absent)}); it lists {listed}.")
    notes = [f"{path} has no row for {counted(len(absent), 'speaker')} with audio ({some(absent)})."] if absent else []
    return Reading(clips.join(speakers, on="speaker"), tuple(notes))
