"""The clips, labels and split of a search, stored with it so that a resume can tell whether they changed."""

import pandas as pd

from speaker_platform.corpora.corpus import SPLITS, Corpus, column_of
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import Refused
from speaker_platform.files import digest, write_atomically
from speaker_platform.record import events
from speaker_platform.record.journal import Journal


def pin_corpus(journal: Journal, corpus: Corpus, dropped_branches: dict[str, str], sample_clips: int | None) -> None:
    """The first time, stores the corpus. Later, refuses one that differs."""
    clips, folder = corpus.clips, journal.folder
    compared = list(dict.fromkeys(["utterance", "speaker", "split", "key", *map(column_of, sorted(corpus.tasks))]))
    fingerprint = _fingerprint(clips[compared])
    if pinned := journal.record.prepared:
        if pinned.data_fingerprint != fingerprint:
            changes = _differences(pd.read_parquet(folder.clips)[compared], clips[compared])
            raise Refused("\n".join([f"the corpus has changed since {folder.name} began; give a new --name", *changes]))
        return
    write_atomically(folder.clips, clips.to_parquet())
    write_atomically(folder.left_out, corpus.left_out.astype(str).to_parquet())
    by_split = clips.groupby("split")["speaker"]
    journal.append(
        events.Prepared(
            data_fingerprint=fingerprint,
            split_fingerprint=_fingerprint(clips[compared[:3]]),
            synthetic=corpus.synthetic,
            unseen_speakers=corpus.unseen_speakers,
            clips=by_split.size().reindex(SPLITS).to_dict(),
            speakers=by_split.nunique().reindex(SPLITS).to_dict(),
            dropped_branches=dropped_branches,
            sample_clips=sample_clips,
            hours=clips["seconds"].sum() / 3600,
            classes={task: list(corpus.classes.get(task, ())) for task in corpus.tasks},
        )
    )


def _fingerprint(table: pd.DataFrame) -> str:
    return digest(table.to_csv(index=False, lineterminator="\n", float_format="%.6g").encode())[:16]


def _differences(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    old, new = (table.astype(str).fillna("").set_index("utterance") for table in (old, new))
    both = old.index.intersection(new.index)
    changes = {"added": new.index.difference(both), "gone or unusable": old.index.difference(both)}
    for column in old:
        changed = both[(old.loc[both, column] != new.loc[both, column]).to_numpy()]
        changes[f"with another {'recording' if column == 'key' else column}"] = changed
    return [f"  {counted(len(names), 'clip')} {what}: {some(names)}" for what, names in changes.items() if len(names)]
