"""How users point at a trial: by its MLflow run ID, or as SEARCH/NUMBER."""

import re

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.record.state import SearchRecord, TrialRecord
from speaker_platform.tracking.store import Store


def find(reference: str, home: Home) -> tuple[SearchRecord, TrialRecord | None]:
    """A search's name or its parent run gives no trial."""
    name, _, number = reference.partition("/")
    if re.fullmatch(r"[0-9a-f]{32}", reference):
        name, number = _from_run(reference, Store(home))
    record = JournalReader(SearchFolder.existing(home, name)).read()
    if number and not (number.isdecimal() and int(number) in record.trials):
        raise PlatformError(f"{name} has no trial {number}: its {len(record.trials)} trials are numbered from 0")
    return record, record.trials[int(number)] if number else None


def find_trial(reference: str, home: Home) -> tuple[SearchRecord, TrialRecord]:
    record, trial = find(reference, home)
    if trial is None:
        raise PlatformError(
            f"{reference} is a search; name one of its trials by its run ID, or as {record.name}/NUMBER"
        )
    return record, trial


def _from_run(run_id: str, store: Store) -> tuple[str, str]:
    from mlflow import MlflowException

    try:
        tags = store.connect(only_to_read=True).get_run(run_id).data.tags
    except MlflowException as error:
        raise PlatformError(f"cannot read run {run_id} from {store.public_uri}: {error}") from error
    if "search" not in tags:
        raise PlatformError(f"run {run_id} was not made by a search")
    return tags["search"], tags.get("trial", "")
