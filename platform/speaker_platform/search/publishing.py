"""Compares the rows of a recipe's tables, and puts the tables in the search's MLflow run."""

import pandas as pd

from speaker_platform.corpora.corpus import Corpus
from speaker_platform.corpora.text import guard_formula
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.paired import against_best
from speaker_platform.reports.recipe_tables import comparisons, missing_tables_notes
from speaker_platform.reports.scores import prediction_table
from speaker_platform.search.fits import Fits
from speaker_platform.tracking.runs import SearchRuns


def compare_rows(fits: Fits, corpus: Corpus) -> None:
    """Journals each table's paired differences on the validation speakers, unless its rows are as they were.

    Nothing is trained, so a row whose weights were not kept is left out.
    """
    journal, record = fits.journal, fits.journal.record
    runs: dict[int, list[pd.DataFrame]] = {}
    for table in comparisons(record):
        numbers = list(table.rows["trial"])
        if table.name in record.tabulated and record.tabulated[table.name].trials == numbers:
            continue
        journal.doing(f"Comparing the rows of the tables: {table.title}")
        own = [Fit(trial=number) for number in numbers]
        requests = [(fit, fits.held_out_rows(fit)) for fit in own if fit.trial not in runs and fits.weights(fit)]
        if len(numbers) > 1 and requests:
            for (fit, rows), outputs in zip(requests, fits.outputs(requests), strict=True):
                runs[fit.trial] = [prediction_table(corpus, rows, outputs, fits.description(fit).targets)]
        journal.append(
            events.Tabulated(
                table=table.name,
                trials=numbers,
                speakers=[fits.folds.count_speakers(fits.held_out_rows(fit)) for fit in own],
                differences=against_best([[record.trials[number] for number in numbers]], runs),
            )
        )


def publish_tables(runs: SearchRuns, record: SearchRecord) -> None:
    """`tables.md` has them all, and names those that are missing."""
    tables = comparisons(record)
    for table in tables:
        rows = table.numbers().map(lambda value: guard_formula(value) if isinstance(value, str) else value)
        text = rows.assign(note=" ".join(table.notes)).to_csv(index=False)
        runs.client.log_text(runs.parent_id, text, f"tables/{table.name}.csv")
        runs.client.log_text(runs.parent_id, table.markdown(), f"tables/{table.name}.md")
    everything = "\n".join([*(table.markdown() for table in tables), *missing_tables_notes(record)])
    runs.client.log_text(runs.parent_id, everything, "tables.md")
