"""Works out what `platform delete` removes, and what it spares."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import SearchFolder
from speaker_platform.tracking.artifacts import artifact_bytes, folder_bytes
from speaker_platform.tracking.erasing import bytes_of_runs, trial_runs
from speaker_platform.tracking.registry import standing_of
from speaker_platform.tracking.store import Store
from speaker_platform.tracking.versions import all_pages, find_version


@dataclass(frozen=True)
class Version:
    """A registered version whose files belong to a search's run."""

    name: str
    number: str
    aliases: tuple[str, ...]
    source: str
    # What the search's journal calls it. Empty if somebody registered these files by hand.
    model: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


@dataclass
class Deletion:
    """What goes of one search: some of its versions, or all of it but the versions that are spared."""

    search: str
    search_id: str
    # None if this home no longer has it.
    folder: SearchFolder | None
    is_whole_search: bool = False
    named_versions: set[str] = field(default_factory=set)
    versions: list[Version] = field(default_factory=list)
    spared: list[Version] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)
    experiment_ids: set[str] = field(default_factory=set)
    # The URIs of folders of artifacts.
    artifacts: list[str] = field(default_factory=list)
    freed_bytes: int = 0


def plan_deletions(
    store: Store, client: MlflowClient, targets: Sequence[str], *, with_champion: bool
) -> list[Deletion]:
    """A target is a search's name, `models:/NAME/VERSION` or `models:/NAME@ALIAS`."""
    deletions: dict[str, Deletion] = {}
    for target in targets:
        if target.startswith("models:/"):
            version = _named_version(client, target)
            search_id = version.tags["model_id"].partition("/")[0]
            folder = SearchFolder.named(store.home, version.tags["search"])
            is_here = folder.journal.exists() and _search_id(folder) == search_id
            deletion = deletions.setdefault(search_id, Deletion(folder.name, search_id, folder if is_here else None))
            deletion.named_versions.add(f"models:/{version.name}/{version.version}")
        else:
            folder = SearchFolder.existing(store.home, target)
            search_id = _search_id(folder)
            deletions.setdefault(search_id or target, Deletion(target, search_id, folder)).is_whole_search = True
    for deletion in deletions.values():
        if deletion.folder and deletion.folder.is_running():
            raise PlatformError(f"the search {deletion.search} is running; first: platform stop {deletion.search}")
        _fill_in(deletion, store, client, with_champion)
    return list(deletions.values())


def _named_version(client: MlflowClient, uri: str) -> Any:
    if not {"@", "/"} & set(uri.removeprefix("models:/")):
        raise PlatformError(f"{uri} names no version: write {uri}/VERSION; `platform models` lists them")
    return find_version(client, uri)


def _search_id(folder: SearchFolder) -> str:
    """From the first line alone, so that a damaged search can be deleted too. Empty if even that is damaged."""
    with folder.journal.open("rb") as file:
        try:
            return str(json.loads(file.readline())["id"])
        except (ValueError, KeyError, TypeError):
            return ""


def _fill_in(deletion: Deletion, store: Store, client: MlflowClient, with_champion: bool) -> None:
    parents = _runs(client, deletion.search_id, "search", ViewType.ALL)
    _sort_versions(deletion, [each for parent in parents for each in _versions(client, parent)], with_champion)

    # A version's files are its run's artifacts, so the search's own run stays for as long as one of them does.
    nothing_is_left = not deletion.spared and (deletion.is_whole_search or deletion.folder is None)
    if deletion.is_whole_search or nothing_is_left:
        deletion.experiment_ids = {parent.info.experiment_id for parent in parents}
        if store.is_own:
            deletion.run_ids = trial_runs(client, deletion.search_id)
        else:
            trials = _runs(client, deletion.search_id, "trial", ViewType.ACTIVE_ONLY)
            deletion.run_ids = [run.info.run_id for run in trials]
    if nothing_is_left:
        deletion.run_ids += [run.info.run_id for run in parents if store.is_own or run.info.lifecycle_stage == "active"]
        deletion.artifacts = [parent.info.artifact_uri for parent in parents]
    else:
        in_runs = tuple(f"{parent.info.artifact_uri}/models/" for parent in parents)
        unused = {each.source for each in deletion.versions} - {each.source for each in deletion.spared}
        deletion.artifacts = sorted(source for source in unused if source.startswith(in_runs))

    deletion.freed_bytes = sum(artifact_bytes(store, uri) for uri in deletion.artifacts)
    if deletion.is_whole_search and deletion.folder:
        deletion.freed_bytes += folder_bytes(deletion.folder.path)
    if store.is_own and deletion.run_ids:
        deletion.freed_bytes += bytes_of_runs(client, deletion.run_ids)


def _sort_versions(deletion: Deletion, versions: list[Version], with_champion: bool) -> None:
    """Into those that go and those that are spared."""
    for version in versions:
        is_named, may_go = version.uri in deletion.named_versions, with_champion or not version.aliases
        if is_named and not may_go:
            raise PlatformError(
                f"{version.uri} is models:/{version.name}@{version.aliases[0]}. "
                "Promote another version first, or add --with-champion."
            )
        if is_named or (deletion.is_whole_search and version.model and may_go):
            deletion.versions.append(version)
        else:
            deletion.spared.append(version)
    if unfound := deletion.named_versions - {version.uri for version in deletion.versions}:
        raise PlatformError(f"the run that made {min(unfound)} is gone from MLflow; delete the version in MLflow's UI")


def _runs(client: MlflowClient, search_id: str, kind: str, view: int) -> list[Any]:
    experiments = [each.experiment_id for each in all_pages(partial(client.search_experiments, ViewType.ALL))]
    query = f"tags.search_id = '{search_id}' AND tags.kind = '{kind}'"
    return list(all_pages(partial(client.search_runs, experiments, query, view)))


def _versions(client: MlflowClient, parent: Any) -> list[Version]:
    versions = []
    for found in all_pages(partial(client.search_model_versions, f"run_id = '{parent.info.run_id}'")):
        # Only this call gives the aliases.
        version = client.get_model_version(found.name, found.version)
        source = client.get_model_version_download_uri(version.name, version.version)
        # A copy that was made in MLflow has the original's tags, and names the original as its source.
        is_original = standing_of(version) and version.source == source
        model = version.tags["model_id"].partition("/")[2] if is_original else ""
        versions.append(Version(version.name, str(version.version), tuple(sorted(version.aliases)), source, model))
    return sorted(versions, key=lambda version: (version.name, int(version.number)))
