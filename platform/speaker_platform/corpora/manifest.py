"""Tables for the user to keep. A manifest reads back through the corpus `csv` as the same clips."""

from pathlib import Path

import pandas as pd

from speaker_platform.corpora.corpus import (
    AUDIO_COLUMNS,
    COLUMNS,
    LABEL_COLUMNS,
    LEFT_OUT_COLUMNS,
    SEGMENT_COLUMNS,
    Corpus,
)
from speaker_platform.corpora.text import guard_formula, map_distinct
from speaker_platform.files import write_atomically


def manifest(corpus: Corpus) -> pd.DataFrame:
    """The fixed columns, then whichever others are needed to lose nothing."""
    clips = corpus.clips
    segments = [column for column in SEGMENT_COLUMNS if clips[column].notna().any()]
    sources = ["source"] if clips["source"].nunique() > 1 else []
    extra = [column for column in clips if column not in (*COLUMNS, *AUDIO_COLUMNS)]
    columns = ["utterance", "speaker", "split", "path", "seconds", *LABEL_COLUMNS, *segments, *sources, *extra]
    return clips.reindex(columns=columns).round({"seconds": 3})


def left_out_with_places(corpus: Corpus) -> pd.DataFrame:
    """`corpus.left_out`, with the file and line also of clips whose fault was found after they had been read."""
    left_out = corpus.left_out.reindex(columns=LEFT_OUT_COLUMNS, fill_value="").fillna("")
    unplaced = left_out["utterance"][left_out["place"] == ""]
    if len(unplaced):
        left_out.loc[unplaced.index, "place"] = corpus.places.reindex(unplaced).fillna("").to_numpy()
    return left_out


def exclusions(corpus: Corpus) -> pd.DataFrame:
    """Every clip left out and every label masked."""
    masked = corpus.masked
    reasons = [f"impossible {column} masked: {value}" for column, value in masked[["column", "value"]].to_numpy()]
    labels = masked[["utterance", "place", "value"]].assign(reason=reasons)
    return pd.concat([left_out_with_places(corpus), labels], ignore_index=True)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Users' text stays text when a spreadsheet opens the file."""
    cells = {
        name: values if pd.api.types.is_numeric_dtype(values) else map_distinct(values.fillna(""), guard_formula)
        for name, values in table.items()
    }
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    write_atomically(path, pd.DataFrame(cells).to_csv(index=False, sep=separator, lineterminator="\n").encode())
