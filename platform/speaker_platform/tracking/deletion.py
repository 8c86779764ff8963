"""Deletes searches and model versions from the journal, MLflow and the disk."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from mlflow import MlflowClient

from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import Journal, holding
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.claims import Claims
from speaker_platform.tracking.deletion_plan import Deletion, Version
from speaker_platform.tracking.erasing import delete_artifacts, erase_runs
from speaker_platform.tracking.kept_models import forget
from speaker_platform.tracking.registry import registry_lock
from speaker_platform.tracking.store import Store


def delete(
    store: Store, client: MlflowClient, deletions: list[Deletion], plan_again: Callable[[], list[Deletion]]
) -> None:
    """In an order that a crash can interrupt: nothing ever names files that are gone, and the journal goes last."""
    with ExitStack() as locks:
        for deletion in deletions:
            for folder in deletion.changed_folders:
                locks.enter_context(holding(folder))
        locks.enter_context(registry_lock(store))
        if plan_again() != deletions:
            raise PlatformError("runs, versions or aliases have changed since this list, so nothing was deleted")
        for deletion in deletions:
            _delete_versions(store, client, deletion)
            for uri in deletion.artifacts:
                delete_artifacts(store, uri)
            _delete_runs(store, client, deletion)
            for folder in deletion.named_folders:
                with scratch_folder(store.home.scratch) as scratch:
                    shutil.move(folder.path, scratch)


def _unregister(folder: SearchFolder, versions: Sequence[Version]) -> None:
    claims = Claims.of(folder)
    if own := [each for each in versions if each.model in claims.registered and claims.has(each.model, each.choice)]:
        journal = Journal(folder, started=None)
        for version in own:
            journal.append(events.Unregistered(model=version.model, version=version.number))


def _delete_versions(store: Store, client: MlflowClient, deletion: Deletion) -> None:
    for folder in deletion.kept_folders:
        _unregister(folder, deletion.versions)
    for folder in deletion.named_folders:
        # Otherwise, after a crash, its models would seem to be in another store. It goes even if damaged or full.
        with suppress(PlatformError, OSError):
            _unregister(folder, deletion.versions)
    # The registered model itself stays, so that a deleted version's number is never given to another.
    for version in deletion.versions:
        forget(client.get_model_version(version.name, version.number), store.home)
        client.delete_model_version(version.name, version.number)


def _delete_runs(store: Store, client: MlflowClient, deletion: Deletion) -> None:
    for experiment in map(client.get_experiment, deletion.experiment_ids):
        # The saved view of the search's trials.
        for tag in experiment.tags:
            if tag.endswith(f".{deletion.search_id}") and experiment.lifecycle_stage == "active":
                client.delete_experiment_tag(experiment.experiment_id, tag)
    if not store.is_own:
        for run_id in deletion.run_ids:
            client.delete_run(run_id)
    elif deletion.run_ids:
        erase_runs(client, deletion.run_ids)
