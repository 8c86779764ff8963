"""The clips, labels and split of a search, stored with it so that a resume can tell whether they changed."""

from collections.abc import Collection, Mapping

import pandas as pd

from speaker_platform.corpora.corpus import SPLITS, Corpus, column_of
from speaker_platform.corpora.text import counted, some
from speaker_platform.errors import Refused
from speaker_platform.files import digest, write_atomically
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal

_SPLIT_COLUMNS = ["utterance", "speaker", "split"]


def pin_corpus(journal: Journal, corpus: Corpus, dropped_branches: dict[str, str], sample_clips: int | None) -> None:
    """The first time, stores the corpus. Later, refuses one that differs."""
    pinned, folder = journal.record.prepared, journal.folder
    if pinned is None:
        _store(journal, corpus, dropped_branches, sample_clips)
    elif corpus.split_is_pinned:
        _check_stored_corpus(journal, corpus, pinned)
    elif pinned.data_fingerprint != data_fingerprint(corpus):
        refuse_changed_clips(folder, _differences(folder, corpus.clips[_data_columns(corpus)]))


def data_fingerprint(corpus: Corpus) -> str:
    """Changes with any clip's name, speaker, split, recording, or label for one of the tasks."""
    return _fingerprint(corpus.clips[_data_columns(corpus)])


def refuse_changed_clips(folder: SearchFolder, changes: Mapping[str, Collection[str]]) -> None:
    """`changes` has the names of the clips that each kind of change happened to, if any."""
    lines = [f"  {counted(len(names), 'clip')} {what}: {some(names)}" for what, names in changes.items() if len(names)]
    if lines:
        raise Refused("\n".join([f"the corpus has changed since {folder.name} began; give a new --name", *lines]))


def _store(journal: Journal, corpus: Corpus, dropped_branches: dict[str, str], sample_clips: int | None) -> None:
    clips, folder = corpus.clips, journal.folder
    write_atomically(folder.clips, clips.to_parquet())
    write_atomically(folder.left_out, corpus.left_out.astype(str).to_parquet())
    by_split = clips.groupby("split")["speaker"]
    journal.append(
        events.Prepared(
            data_fingerprint=data_fingerprint(corpus),
            split_fingerprint=_fingerprint(clips[_SPLIT_COLUMNS]),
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


def _check_stored_corpus(journal: Journal, corpus: Corpus, pinned: events.Prepared) -> None:
    """Its labels and split are the stored ones. Its audio may differ, and so may who counts as one speaker."""
    folder = journal.folder
    refuse_changed_clips(folder, _differences(folder, corpus.clips[["utterance", "key"]]))
    current = {"data_fingerprint": data_fingerprint(corpus), "unseen_speakers": corpus.unseen_speakers}
    if current == pinned.model_dump(include=set(current)):
        return
    # Folds are dealt by speaker, so these may have been trained on clips that they would now hold out.
    fold_weights = folder.fit("*-fold*").weights
    for path in fold_weights.parent.glob(f"{fold_weights.stem}.*"):
        path.unlink()
    # With another fingerprint, a new model is not judged against held-out scores from the old folds.
    journal.append(pinned.model_copy(update=current))


def _data_columns(corpus: Corpus) -> list[str]:
    return list(dict.fromkeys([*_SPLIT_COLUMNS, "key", *map(column_of, sorted(corpus.tasks))]))


def _fingerprint(table: pd.DataFrame) -> str:
    return digest(table.to_csv(index=False, lineterminator="\n", float_format="%.6g").encode())[:16]


def _differences(folder: SearchFolder, clips: pd.DataFrame) -> dict[str, pd.Index]:
    """Between the stored clips and these, in the columns that these have."""
    stored = pd.read_parquet(folder.clips, columns=list(clips.columns))
    old, new = (
        table.fillna("").astype(str).set_index("utterance") for table in (stored.astype(object), clips.astype(object))
    )
    both = old.index.intersection(new.index)
    changes = {"added": new.index.difference(both), "gone or unusable": old.index.difference(both)}
    for column in old:
        changed = both[(old.loc[both, column] != new.loc[both, column]).to_numpy()]
        changes[f"with another {'recording' if column == 'key' else column}"] = changed
    if old.index.sort_values().equals(new.index.sort_values()):
        changes["in another place"] = old.index[old.index != new.index]
    return changes
