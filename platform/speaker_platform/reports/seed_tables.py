"""Test scores over several seeds, for a publication."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from speaker_platform.corpora.text import counted
from speaker_platform.record import events
from speaker_platform.record.effects import RowDifference
from speaker_platform.record.fits import Fit
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.naming import describe
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.paired import against_best, format_amount, format_interval
from speaker_platform.reports.recipe_tables import caveats, comparisons
from speaker_platform.reports.rendering import Table, metric_label
from speaker_platform.reports.scores import headline_metric
from speaker_trainers.tasks.objective import CLASSIFICATION_METRICS, REGRESSION_METRICS

EVERYONE = "all"


def evaluation_fits(trial: int, seeds: int) -> list[Fit]:
    """Seeds from 1 up: the trial's own weights were picked for their luck on validation."""
    return [Fit(trial=trial, repeat=seed) for seed in range(1, seeds + 1)]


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


def headline_table(table: pd.DataFrame) -> Table:
    """A row per trial and task, with a column per gender."""
    table = table[table["baseline"].notna()]
    spread = table["deviation"].map(lambda value: "" if pd.isna(value) else f" ± {value:.3f}")
    cells = table.assign(score=table["mean"].map("{:.3f}".format) + spread)
    keys = ["search", "trial", "model", "task", "metric"]
    wide = cells.pivot(index=keys, columns="gender", values="score").fillna("")
    overall = cells[cells["gender"] == EVERYONE].set_index(keys)
    wide = wide.assign(**{"no audio": overall["baseline"].map("{:.3f}".format), "speakers": overall["speakers"]})
    rows = wide.reset_index().astype(str)
    title = f"Test scores: mean and standard deviation over {counted(table['seeds'].iloc[0], 'seed')}."
    return Table(list(rows.columns), rows.to_numpy().tolist(), " ".join([title, *table["note"].unique()]).strip())


def seed_differences(
    folder: SearchFolder, record: SearchRecord, numbers: Sequence[int], seeds: int
) -> list[RowDifference]:
    """Between evaluated trials of one search: within each of its tables if they are those tables' rows, else all.

    The first release stored no predictions, so what it evaluated is left out.
    """
    groups = [rows for table in comparisons(record) if set(rows := list(table.rows["trial"])) <= set(numbers)]
    if {number for rows in groups for number in rows} != set(numbers):
        groups = [list(numbers)]
    runs = {}
    for number in numbers:
        paths = [folder.predictions(fit.name, "test") for fit in evaluation_fits(number, seeds)]
        if all(path.exists() for path in paths):
            runs[number] = [pd.read_parquet(path) for path in paths]
    return against_best([[record.trials[number] for number in rows] for rows in groups], runs)


def difference_table(differences: Mapping[str, Sequence[RowDifference]], seeds: int) -> Table:
    """`differences` are by their search's name."""
    columns = [
        "search",
        "trial",
        "against",
        "metric",
        "difference",
        "95% interval",
        "detectable",
        "speakers",
        "verdict",
    ]
    rows = [
        [
            search,
            str(each.trial),
            str(each.reference_trial),
            metric_label(each.metric, unit=False),
            f"{format_amount(each, each.difference, signed=True)} {each.unit}".strip(),
            format_interval(each),
            format_amount(each, each.smallest_detectable),
            str(each.speakers),
            each.verdict,
        ]
        for search, own in differences.items()
        for each in own
    ]
    over = "speakers and seeds" if seeds > 1 else "speakers only, since one seed says nothing of others"
    title = (
        f"Paired test differences from the trial that was best on validation. Intervals are over {over}. "
        "Verdicts allow for each search's comparisons by Holm's method."
    )
    return Table(columns, rows, title)


def difference_frame(differences: Mapping[str, Sequence[RowDifference]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"search": search, "trial": each.trial, "reference_trial": each.reference_trial} | each.as_row()
        for search, own in differences.items()
        for each in own
    )
