"""Puts a recipe's tables in the search's MLflow run."""

import io

from speaker_platform.corpora.text import guard_formula
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.recipe_tables import comparisons
from speaker_platform.tracking.runs import SearchRuns


def publish_tables(runs: SearchRuns, record: SearchRecord) -> None:
    for table in comparisons(record):
        rows = table.rows.map(lambda value: guard_formula(value) if isinstance(value, str) else value)
        rows.assign(note=" ".join(table.notes)).to_csv(text := io.StringIO(), index=False)
        runs.client.log_text(runs.parent_id, text.getvalue(), f"tables/{table.name}.csv")
        runs.client.log_text(runs.parent_id, table.markdown(), f"tables/{table.name}.md")
