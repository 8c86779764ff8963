"""Test scores over several seeds, for a publication."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from speaker_platform.record import events
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.recipe_tables import caveats
from speaker_platform.reports.scores import headline_metric
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS

EVERYONE = "all"
_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {letter: f"\\{letter}" for letter in "&%$#_{}"}
)


def seed_table(results: Sequence[tuple[SearchRecord, events.Evaluated]]) -> pd.DataFrame:
    """A row per trial, task, group of speakers and metric. `deviation` is the sample standard deviation over seeds."""
    rows = []
    for record, evaluated in results:
        trial = record.trials[evaluated.trial]
        model = ", ".join([describe(trial.start.config), *trial.branches, "+".join(trial.start.config["tasks"])])
        for task, first in evaluated.scores[0].items():
            for group in [EVERYONE, *first["by"].get("gender", ())]:
                seeds = [
                    each[task] if group == EVERYONE else each[task]["by"]["gender"][group] for each in evaluated.scores
                ]
                for metric in CLASSIFICATION_METRICS if "accuracy" in first else REGRESSION_METRICS:
                    values = [each[metric] for each in seeds]
                    rows.append(
                        {
                            "search": record.name,
                            "trial": trial.number,
                            "model": model,
                            "task": task,
                            "gender": group,
                            "metric": metric,
                            "mean": np.mean(values),
                            "deviation": np.std(values, ddof=1) if len(values) > 1 else None,
                            "baseline": seeds[0]["baseline"] if metric == headline_metric(first) else None,
                            "seeds": len(values),
                            "speakers": seeds[0]["speakers"],
                            "note": " ".join(caveats(record)),
                        }
                    )
    return pd.DataFrame(rows)


def headline_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A row per trial and task, with a column per gender."""
    table = table[table["baseline"].notna()]
    spread = table["deviation"].map(lambda value: "" if pd.isna(value) else f" ± {value:.3f}")
    cells = table.assign(score=table["mean"].map("{:.3f}".format) + spread)
    keys = ["search", "trial", "model", "task", "metric"]
    wide = cells.pivot(index=keys, columns="gender", values="score").fillna("")
    baselines = cells[cells["gender"] == EVERYONE].set_index(keys)["baseline"].map("{:.3f}".format)
    return wide.assign(**{"no audio": baselines}).reset_index().astype(str)


def latex(table: pd.DataFrame) -> str:
    rows = headline_rows(table)
    lines = [" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) for row in [rows.columns, *rows.to_numpy()]]
    header, *body = (line.replace("±", r"$\pm$") + r" \\" for line in lines)
    notes = " ".join(table["note"].unique())
    caption = f"Test scores: mean and standard deviation over {table['seeds'].iloc[0]} seeds. {notes}".strip()
    tabular = [rf"\begin{{tabular}}{{{'l' * len(rows.columns)}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([r"\begin{table}", rf"\caption{{{caption}}}", *tabular, r"\end{tabular}", r"\end{table}", ""])
