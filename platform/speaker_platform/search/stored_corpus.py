"""The corpus of a search from journal format 1, which goes on with the clips, labels and split that it stored.

Readers have since learned to read some unchanged files differently, so reading them again need not give the same
corpus. It is still read, to find where the audio lies now, who is the same speaker, and what the user has changed.
"""

from pathlib import Path

import pandas as pd
import pyarrow.parquet

from speaker_platform.corpora.corpus import AUDIO_COLUMNS, SOUND, Corpus, column_of
from speaker_platform.corpora.loading import load_corpus
from speaker_platform.corpora.locations import locate
from speaker_platform.corpora.request import CorpusRequest
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_platform.search.snapshot import refuse_changed_clips


def has_format_1_corpus(folder: SearchFolder) -> bool:
    """Told by the stored clips, since the journal's own format rises as soon as it is written to."""
    return SOUND not in pyarrow.parquet.read_schema(folder.clips).names


def stored_corpus(request: CorpusRequest, home: Home, folder: SearchFolder, record: SearchRecord) -> Corpus:
    """Its audio is compared with the stored keys later, once it has been checked."""
    prepared, settings = record.first_prepared, record.settings
    assert prepared
    request = locate(request, home)
    clips = pd.read_parquet(folder.clips).drop(columns=list(AUDIO_COLUMNS), errors="ignore")
    for source, path in request.data.items():
        clips["path"] = _moved(clips["path"], Path(settings.corpus["data"][source]), path)
    name, notes, left_out = settings.model_name, [], pd.read_parquet(folder.left_out)
    keeps = f"{folder.name} keeps the clips, labels and split that it began with"
    try:
        today = load_corpus(request, home, settings.tasks)
    except PlatformError as error:
        notes.append(f"{keeps}. A new search would stop at this: {error}")
    else:
        name, clips = today.name, _brought_up_to_date(clips, today, folder)
        unused = today.clips["utterance"][~today.clips["utterance"].isin([*clips["utterance"], *left_out["utterance"]])]
        if len(unused) and not prepared.sample_clips:
            notes.append(f"{keeps}, so it does not use {counted(len(unused), 'new clip')} ({some(unused)}).")
    return Corpus(
        name=name,
        request=request,
        clips=clips,
        tasks=tuple(settings.tasks),
        synthetic=prepared.synthetic,
        unseen_speakers=prepared.unseen_speakers,
        notes=tuple(notes),
        left_out=left_out,
        classes={task: tuple(classes) for task, classes in prepared.classes.items() if classes},
        split_is_pinned=True,
    )


def _moved(paths: pd.Series, old: Path, new: Path) -> pd.Series:
    """The paths of the clips that have moved along with a corpus's folder or table."""
    if old == new:
        return paths
    if new.is_file():
        old, new = old.parent, new.parent
    # A table may list audio that lies above its own folder.
    while old.name == new.name and old.name:
        old, new = old.parent, new.parent

    def moved(path: str) -> str:
        if Path(path).is_relative_to(old) and (there := new / Path(path).relative_to(old)).exists():
            return str(there)
        return path

    return paths.map(moved)


def _brought_up_to_date(clips: pd.DataFrame, today: Corpus, folder: SearchFolder) -> pd.DataFrame:
    """With today's paths and speakers. Refuses what no reader explains: a file that is gone, or another label."""
    now = today.clips.set_index("utterance").reindex(clips["utterance"]).set_axis(clips.index)
    clips = clips.assign(path=now["path"].fillna(clips["path"]))
    is_listed = clips["path"].isin(today.clips["path"]) | clips["path"].isin(today.left_out["path"])
    changes = {"gone or unusable": clips["utterance"][~is_listed]}
    for column in (column_of(task) for task in today.tasks if task != "speaker"):
        was, is_now = clips[column], now[column]
        # A reader may now fill a gap, mask a doubtful label, or spell a class in a new way.
        is_comparable = was.notna() & (is_now.notna() if was.dtype == float else is_now.isin(was.dropna()))
        changes[f"with another {column}"] = clips["utterance"][is_comparable & (was != is_now)]
    refuse_changed_clips(folder, changes)
    if today.tasks == ("speaker",):
        # The IDs are its labels.
        return clips
    return clips.assign(speaker=now["speaker"].fillna(clips["speaker"]))
