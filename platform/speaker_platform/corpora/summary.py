"""What a corpus holds, as plain data and as tables on the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from speaker_platform.corpora.corpus import LABEL_COLUMNS, SPLITS, Corpus, column_of
from speaker_platform.corpora.manifest import left_out_with_places
from speaker_platform.corpora.text import counted, excerpt, printable

_MOST_CLASSES = 12
_MOST_EXAMPLES = 5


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


def show_corpus(corpus: Corpus) -> None:
    # Labels are users' text: nothing in them is markup.
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    summary = summarise(corpus)
    kind = " (synthetic speech)" if corpus.synthetic else ""
    console.print(printable(f"{corpus.name}{kind}: {', '.join(summary['data'].values())}"), style="bold")
    if corpus.holds_embeddings:
        width = f" of {corpus.embedding_width:,} values" if corpus.embedding_width else ""
        console.print(f"Clips: precomputed embeddings{width}")
    console.print(f"Tasks: {', '.join(corpus.tasks) or 'none'}")
    console.print(f"Test speakers: {'unseen' if corpus.unseen_speakers else 'heard in training'}")

    sizes = [*summary["splits"].items(), *(summary["sources"].items() if len(summary["sources"]) > 1 else [])]
    fields = ["clips", "speakers"] if corpus.holds_embeddings else ["clips", "speakers", "hours"]
    console.print(_table(["", *fields], ([name, *map(size.get, fields)] for name, size in [*sizes, ("all", summary)])))
    for column, label in summary["labels"].items():
        _show_label(console, column, label)
    _show_examples(console, "Left out", left_out_with_places(corpus), "reason")
    _show_examples(console, "Masked as impossible", corpus.masked, "column")
    for note in corpus.notes:
        console.print(f"Note: {printable(note)}")


def _show_label(console: Console, column: str, label: dict[str, Any]) -> None:
    heading = f"{column}: {counted(label['labelled'], 'clip')} labelled, {label['unlabelled']:,} not"
    if "classes" not in label:
        fields = ["min", "median", "max"]
        console.print(heading, style="bold")
        console.print(_table(["", *fields], ([split, *map(label["splits"][split].get, fields)] for split in SPLITS)))
        return
    fields, classes = ["clips", "speakers", *SPLITS], list(label["classes"].items())
    console.print(f"{heading}; largest class to smallest {label['imbalance']:g} to 1", style="bold")
    rows = [[name, *map(counts.get, fields)] for name, counts in classes[:_MOST_CLASSES]]
    if len(classes) > _MOST_CLASSES:
        rest = [counts for _, counts in classes[_MOST_CLASSES:]]
        rows.append([f"({len(rest):,} more)", *(sum(counts[field] for counts in rest) for field in fields)])
    console.print(_table(["", *fields], rows))


def _show_examples(console: Console, title: str, rows: pd.DataFrame, cause_column: str) -> None:
    for cause, count in rows[cause_column].value_counts().items():
        console.print(printable(f"{title}, {counted(count, 'clip')}: {cause}"), style="bold")
        for row in rows[rows[cause_column] == cause][:_MOST_EXAMPLES].to_dict("records"):
            details = dict.fromkeys([row["utterance"], row["value"] or row.get("path"), row["place"]])
            console.print("  " + "  ".join(excerpt(detail, 300) for detail in details if detail))
        if count > _MOST_EXAMPLES:
            console.print(f"  and {count - _MOST_EXAMPLES:,} more; --left-out FILE lists all")


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, caption=" ")
    for place, header in enumerate(headers):
        table.add_column(header, justify="right" if place else "left")
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return "-" if value is None else printable(str(value))
