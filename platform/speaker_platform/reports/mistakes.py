"""Pictures of where a model errs, from its per-clip predictions."""

from dataclasses import dataclass

import pandas as pd

from speaker_platform.reports.charts import Axis, Chart, Series
from speaker_platform.reports.rendering import in_order

_MOST_CLASSES = 20


@dataclass(frozen=True)
class Confusion:
    """A task's confusion matrix. `classes` counts all of them, including any that are not shown."""

    task: str
    columns: list[str]
    # By true class: its speakers, and its clips in each column.
    rows: dict[str, tuple[int, list[int]]]
    classes: int


def confusion(table: pd.DataFrame, task: str) -> Confusion:
    """Of many classes, those with the most clips; a last column then holds the other predictions."""
    table = table[table[f"{task}_true"].notna()]
    truth, predicted = table[f"{task}_true"], table[f"{task}_predicted"]
    classes = pd.concat([truth, predicted]).value_counts().index
    shown = in_order(classes[:_MOST_CLASSES])
    has_others, rows = len(classes) > len(shown), {}
    for name in shown:
        if (own := truth == name).any():
            counts = predicted[own].value_counts().reindex(shown, fill_value=0).tolist()
            if has_others:
                counts.append(int(own.sum()) - sum(counts))
            rows[name] = (table["speaker"][own].nunique(), counts)
    return Confusion(task, [*shown, "(any other)"] if has_others else shown, rows, len(classes))


def against_truth(table: pd.DataFrame, task: str) -> Chart:
    table = table[table[f"{task}_true"].notna()].sort_values(f"{task}_true")
    truth, predicted = table[f"{task}_true"], table[f"{task}_predicted"]
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    series = [Series(ends, ends, "line", 1, "perfect"), Series(truth, predicted, label="a test clip")]
    return Chart(f"Predicted against true {task}", Axis(f"true {task}"), Axis(f"predicted {task}"), series)
