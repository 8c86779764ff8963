"""What a corpus holds, as plain data."""

from typing import Any

import pandas as pd

from speaker_platform.corpora.corpus import LABEL_COLUMNS, SPLITS, Corpus, column_of


def summarise(corpus: Corpus) -> dict[str, Any]:
    """Hours are None until the audio has been checked."""
    clips = corpus.clips
    columns = dict.fromkeys([*LABEL_COLUMNS, *(column_of(task) for task in corpus.tasks if task != "speaker")])
    return {
        "corpus": corpus.name,
        "data": {name: str(path) for name, path in corpus.request.data.items()},
        "synthetic": corpus.synthetic,
        # None until they have been checked.
        **({"embedding_width": corpus.embedding_width or None} if corpus.holds_embeddings else {}),
        "tasks": list(corpus.tasks),
        "unseen_speakers": corpus.unseen_speakers,
        **_size(clips),
        "splits": {split: _size(clips, clips["split"] == split) for split in SPLITS},
        "sources": {source: _size(clips, clips["source"] == source) for source in sorted(clips["source"].unique())},
        "labels": {column: _label(clips, column) for column in columns if clips[column].notna().any()},
        "left_out": {reason: int(count) for reason, count in corpus.left_out["reason"].value_counts().items()},
        "masked": {column: int(count) for column, count in corpus.masked["column"].value_counts().items()},
        "notes": list(corpus.notes),
    }


def _size(clips: pd.DataFrame, chosen: pd.Series | slice = slice(None)) -> dict[str, Any]:
    speakers = clips["speaker"][chosen]
    hours = round(float(clips["seconds"][chosen].sum()) / 3600, 4) if "seconds" in clips else None
    return {"clips": len(speakers), "speakers": speakers.nunique(), "hours": hours}


def _label(clips: pd.DataFrame, column: str) -> dict[str, Any]:
    values = clips[column]
    coverage = {"labelled": int(values.count()), "unlabelled": int(values.isna().sum())}
    if values.dtype == float:
        by_split = {split: _spread(values[clips["split"] == split]) for split in SPLITS}
        return {**coverage, **_spread(values), "splits": by_split}
    counts = values.groupby([values, clips["split"]]).size().unstack().reindex(columns=SPLITS).fillna(0).astype(int)
    counts.insert(0, "clips", counts.sum(axis="columns"))
    counts.insert(1, "speakers", clips["speaker"].groupby(values).nunique())
    counts = counts.sort_values("clips", ascending=False, kind="stable")
    imbalance = round(float(counts["clips"].max() / counts["clips"].min()), 2)
    return {**coverage, "imbalance": imbalance, "classes": counts.to_dict("index")}


def _spread(values: pd.Series) -> dict[str, float | None]:
    known = values.dropna()
    return {name: round(float(known.agg(name)), 2) if len(known) else None for name in ("min", "median", "max")}
