"""Deletes searches and model versions from the journal, MLflow and the disk."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack

from mlflow import MlflowClient

from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.journal import Journal, holding
from speaker_platform.scratch import scratch_folder
from speaker_platform.tracking.artifacts import delete_artifacts
from speaker_platform.tracking.deletion_plan import Deletion
from speaker_platform.tracking.erasing import erase_runs
from speaker_platform.tracking.registry import registry_lock
from speaker_platform.tracking.store import Store


def delete(store: Store, client: MlflowClient, deletions: Sequence[Deletion]) -> None:
    """In an order that a crash can interrupt: nothing ever names files that are gone, and the journal goes last."""
    with ExitStack() as locks:
        for folder in (each.folder for each in deletions if each.folder):
            locks.enter_context(holding(folder))
        locks.enter_context(registry_lock(store))
        for deletion in deletions:
            _refuse_if_promoted_meanwhile(client, deletion)
        for deletion in deletions:
            _delete_versions(client, deletion)
            for uri in deletion.artifacts:
                delete_artifacts(store, uri)
            _delete_runs(store, client, deletion)
            if deletion.is_whole_search and deletion.folder:
                with scratch_folder(store.home.scratch) as scratch:
                    shutil.move(deletion.folder.path, scratch)


def _refuse_if_promoted_meanwhile(client: MlflowClient, deletion: Deletion) -> None:
    for version in deletion.versions:
        if set(client.get_model_version(version.name, version.number).aliases) - set(version.aliases):
            raise PlatformError(f"{version.uri} has just been given an alias, so nothing was deleted")


def _delete_versions(client: MlflowClient, deletion: Deletion) -> None:
    if deletion.folder and not deletion.is_whole_search:
        journal = Journal(deletion.folder, started=None)
        for version in deletion.versions:
            if journal.record.registration_of(version.model):
                journal.append(events.Unregistered(model=version.model, version=version.number))
    # The registered model itself stays, so that a deleted version's number is never given to another.
    for version in deletion.versions:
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
