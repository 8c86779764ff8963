"""The clips that a table or manifest lists, for commands that need no labels and no split."""

from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import PLACE, PROBLEM, UNWANTED, VALUE, with_problem
from speaker_platform.corpora.endings import ARROW_ENDINGS, ending_of
from speaker_platform.corpora.readers.clip_tables.finding import candidates
from speaker_platform.corpora.readers.clip_tables.reading import INNER_NAME, read_clips
from speaker_platform.corpora.readers.kaldi import NEEDS_RUN_PIPES, read_directory
from speaker_platform.corpora.readers.reader import Reading, Source
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.segments import parse_segments
from speaker_platform.corpora.speakers import one_spelling
from speaker_platform.corpora.tables.arrow import holds_audio
from speaker_platform.corpora.tables.table import resolved
from speaker_platform.corpora.text import excerpt
from speaker_platform.errors import PlatformError
from speaker_platform.files import require_real_file
from speaker_platform.home import Home

_PIPE_NOT_RUN = "a piped command, which is not run here; give the table from `platform corpus --run-pipes --manifest`"


def holds_audio_in_tables(folder: Path) -> bool:
    """As a Hugging Face data set does."""
    return any(ending_of(table) in ARROW_ENDINGS and holds_audio(table) for table in candidates(folder)[:1])


def read_listing(path: Path, home: Home, *, wants_embeddings: bool = False) -> pd.DataFrame:
    """A row per clip, in the order listed.

    `path` is the file to decode and `name` what to call it. `speaker` is empty where none is given. `start`, `end`
    and `channel` are numbers or NaN. `problem` says why the row cannot be used and where it stands, or is empty.
    `attrs["notes"]` says how the table was read.
    """
    if not path.is_dir():
        require_real_file(path)
    path = resolved(path)
    source = Source(path, CorpusRequest(name="csv"), home, wants_embeddings)
    if path.name.lower() == "wav.scp":
        reading = Reading(parse_segments(read_directory(path.parent, source).fillna("")))
    else:
        reading = read_clips(source)
    clips = reading.clips
    if clips.empty:
        raise PlatformError(f"{path} lists no files.")
    lacking = [name for name in ("speaker", INNER_NAME, UNWANTED) if name not in clips]
    clips = clips.assign(**dict.fromkeys(lacking, ""))
    clips = with_problem(clips, clips[UNWANTED] != "", clips[UNWANTED])
    clips = with_problem(clips, clips["path"] == "", "no embedding" if wants_embeddings else "no audio path")
    clips = with_problem(clips, clips["path"].str.contains("\0", regex=False), "impossible audio path", clips["path"])
    clips[PROBLEM] = clips[PROBLEM].replace(NEEDS_RUN_PIPES, _PIPE_NOT_RUN)
    faulty = clips[clips[PROBLEM] != ""]
    details = faulty[PLACE].mask(faulty[VALUE] != "", faulty[PLACE] + ": " + faulty[VALUE].map(excerpt).astype(str))
    segments = clips[["start", "end", "channel"]].mask(clips[PROBLEM] != "", axis="index")
    listed = clips[["path"]].assign(
        name=clips["path"].mask(clips[INNER_NAME] != "", f"{path}/" + clips[INNER_NAME]),
        speaker=one_spelling(clips["speaker"]),
        **segments,
        problem=(faulty[PROBLEM] + " (" + details + ")").reindex(clips.index, fill_value=""),
    )
    listed.attrs["notes"] = reading.notes
    return listed
