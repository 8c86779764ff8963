"""Puts a search's report in its MLflow run."""

import pandas as pd

from speaker_platform.corpora.manifest import write_csv
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord
from speaker_platform.reports.page import write_report
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.views import REPORT_FILE


def publish_report(runs: SearchRuns, folder: SearchFolder, record: SearchRecord) -> None:
    """The page, the test predictions and the split: names and labels, never audio, features or paths."""
    with scratch_folder() as scratch:
        write_report(folder, record, scratch / REPORT_FILE)
        write_csv(pd.read_parquet(folder.clips, columns=["utterance", "speaker", "split"]), scratch / "split.csv")
        runs.client.log_artifacts(runs.parent_id, str(scratch))
