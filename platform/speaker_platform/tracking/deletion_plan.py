"""Works out what `platform delete` removes, and what it spares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import SearchFolder
from speaker_platform.tracking.adapted import ADAPTATION
from speaker_platform.tracking.claims import Claims, folders_with_id, search_id_of
from speaker_platform.tracking.erasing import (
    artifact_bytes,
    bytes_of_runs,
    child_runs,
    folder_bytes,
    in_another_home,
    lies_in,
)
from speaker_platform.tracking.lookup import all_pages, find_model, search_id_of_version, standing_of, version_uri
from speaker_platform.tracking.references import ModelReference, Reference, TrialReference
from speaker_platform.tracking.resolving import resolve
from speaker_platform.tracking.store import Store

_BY_HAND = "it was registered by hand"
_BY_A_COPY = "another copy of the search registered it"


@dataclass(frozen=True)
class Version:
    """A registered version whose files belong to a search's run."""

    name: str
    number: str
    aliases: tuple[str, ...]
    # The URI of its files.
    source: str
    # What the search's journal calls it. Empty if somebody registered these files by hand.
    model: str
    choice: str | None

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


def versions_that_need(store: Store, client: MlflowClient, parents: Sequence[Any]) -> list[Version]:
    """Looks at the whole registry, since a version that was registered by hand need not name its run."""
    if not parents:
        return []
    artifacts = {parent.info.run_id: parent.info.artifact_uri for parent in parents}
    versions = []
    for found in all_pages(client.search_model_versions):
        source = _files_of(client, found, artifacts)
        if found.run_id in artifacts or any(lies_in(store, source, folder) for folder in artifacts.values()):
            # Only this call gives the aliases.
            version = client.get_model_version(found.name, found.version)
            # A copy that was made in MLflow has the original's tags, and names the original as its source.
            is_original = standing_of(version) and version.source == source and version.run_id in artifacts
            model = version.tags["model_id"].partition("/")[2] if is_original else ""
            aliases, choice = tuple(sorted(version.aliases)), version.tags.get("choice")
            versions.append(Version(version.name, str(version.version), aliases, source, model, choice))
    return sorted(versions, key=lambda version: (version.name, int(version.number)))


def _files_of(client: MlflowClient, version: Any, artifacts: dict[str, str]) -> str:
    """`artifacts` has the URI of each run that matters, by its ID."""
    source = version.source or ""
    if source.startswith("models:/"):
        source = client.get_model_version_download_uri(version.name, version.version)
    if source.startswith("runs:/"):
        run_id, _, path = source.removeprefix("runs:/").partition("/")
        if run_id in artifacts:
            return f"{artifacts[run_id]}/{path}"
    return source


@dataclass
class Deletion:
    """What goes of one search: some of its versions, or all of it but the versions that are spared."""

    search: str
    search_id: str
    # The folders of this home that hold it: none once it is deleted, several if its folder was copied.
    holders: list[SearchFolder]
    named_folders: list[SearchFolder] = field(default_factory=list)
    named_versions: set[str] = field(default_factory=set)
    versions: list[Version] = field(default_factory=list)
    # Each with the reason.
    spared: dict[Version, str] = field(default_factory=dict)
    run_ids: list[str] = field(default_factory=list)
    experiment_ids: set[str] = field(default_factory=set)
    # The URIs of folders of artifacts.
    artifacts: list[str] = field(default_factory=list)

    @property
    def kept_folders(self) -> list[SearchFolder]:
        return [folder for folder in self.holders if folder not in self.named_folders]

    @property
    def changed_folders(self) -> list[SearchFolder]:
        return self.holders if self.named_versions else self.named_folders

    @property
    def is_whole_search(self) -> bool:
        return bool(self.named_folders) and not self.kept_folders


def plan_deletions(
    store: Store, client: MlflowClient, targets: Sequence[str], *, with_champion: bool
) -> list[Deletion]:
    """Each target names a search or a version."""
    deletions: dict[str, Deletion] = {}
    for target in dict.fromkeys(targets):
        reference = resolve(target, store.home)
        _refuse_to_convert(reference)
        if isinstance(reference, ModelReference):
            version = reference.version
            search_id = search_id_of_version(version)
            new = Deletion(version.tags["search"], search_id, folders_with_id(store.home, search_id))
            deletions.setdefault(search_id, new).named_versions.add(version_uri(version))
        else:
            folder = reference.folder
            search_id = search_id_of(folder)
            new = Deletion(folder.name, search_id, folders_with_id(store.home, search_id) if search_id else [folder])
            deletions.setdefault(search_id or folder.name, new).named_folders.append(folder)
    for deletion in deletions.values():
        if deletion.is_whole_search or deletion.named_versions:
            _fill_in(deletion, store, client, with_champion)
    return list(deletions.values())


def freed_bytes(store: Store, client: MlflowClient, deletion: Deletion) -> int:
    freed = sum(artifact_bytes(store, uri) for uri in deletion.artifacts)
    freed += sum(folder_bytes(folder.path) for folder in deletion.named_folders)
    if store.is_own and deletion.run_ids:
        freed += bytes_of_runs(client, deletion.run_ids)
    return freed


def _refuse_to_convert(reference: Reference) -> None:
    """Other commands take a trial for its search, or a model's name for its champion. Deleting must not guess."""
    text = reference.text
    if isinstance(reference, TrialReference):
        raise PlatformError(
            f"{text} is a trial, which cannot be deleted alone. "
            f"Name its whole search, {reference.name}, or a version as models:/NAME/VERSION."
        )
    if not isinstance(reference, ModelReference) or not reference.is_version:
        return
    uri = f"models:/{text.removeprefix('models:/')}"
    if uri != reference.location:
        raise PlatformError(f"{text} names no version: write {uri}/VERSION; `platform models` lists them")
    if text != uri and "@" not in text:
        raise PlatformError(f"{text} could be a trial. To delete the version, write {uri}")


def _fill_in(deletion: Deletion, store: Store, client: MlflowClient, with_champion: bool) -> None:
    # An adapted version's files lie in a run of its own, which stands in the place of a search's.
    parents = [run for kind in ("search", ADAPTATION) for run in _runs(client, deletion.search_id, kind, ViewType.ALL)]
    claims = [Claims.of(folder) for folder in deletion.holders]
    if deletion.is_whole_search:
        _refuse_another_store(deletion, store, client, claims, has_runs=bool(parents))
    for parent in parents:
        _refuse_another_homes_files(deletion, store, parent.info.artifact_uri)
    _sort_versions(deletion, versions_that_need(store, client, parents), claims, with_champion)

    children = [] if deletion.kept_folders else _child_runs(store, client, deletion.search_id)
    # Deleting a search takes its trials. So if a shared store still has them, the search is another home's.
    is_elsewhere = not deletion.holders and not store.is_own and bool(children)
    is_in_use = bool(deletion.kept_folders) or is_elsewhere or _BY_A_COPY in deletion.spared.values()
    if not is_in_use and (deletion.is_whole_search or not deletion.spared):
        deletion.experiment_ids = {parent.info.experiment_id for parent in parents}
        deletion.run_ids = sorted(children)
    # A version's files are its run's artifacts, so the search's own run stays for as long as one of them does.
    if is_in_use or deletion.spared:
        deletion.artifacts = _unneeded_files(deletion, store, parents)
    else:
        deletion.run_ids += [run.info.run_id for run in parents if store.is_own or run.info.lifecycle_stage == "active"]
        deletion.artifacts = [parent.info.artifact_uri for parent in parents]


def _refuse_another_store(
    deletion: Deletion, store: Store, client: MlflowClient, claims: list[Claims], *, has_runs: bool
) -> None:
    """A search's own run outlasts its versions, and so does their model's name. A store without them never had any."""
    for each in (each for each in claims if each.registered):
        if not has_runs:
            variable, uri = "MLFLOW_TRACKING_URI", store.uri
        elif store.environment.registry_uri and find_model(client, each.model_name) is None:
            variable, uri = "MLFLOW_REGISTRY_URI", store.environment.registry_uri
        else:
            continue
        raise PlatformError(
            f"the search {deletion.search} registered its models in another store than {store.without_secrets(uri)}, "
            f"so nothing was deleted. Set {variable} as it was for the search, or unset it for the home's own store. "
            f"If that store is gone, remove the folder {deletion.named_folders[0].path}."
        )


def _refuse_another_homes_files(deletion: Deletion, store: Store, uri: str) -> None:
    """Homes that share a database also share the first one's artifacts, so what only this home has there may go."""
    if (found := in_another_home(store, uri)) is None:
        return
    other, inside = found
    if folders_with_id(other, deletion.search_id) or (store.home.root / inside).exists():
        raise PlatformError(
            f"in {store.public_uri}, the models of {deletion.search} belong to another home, {other.root}, so nothing "
            "was deleted. Unset MLFLOW_TRACKING_URI to delete this home's, or set PLATFORM_HOME to the other."
        )


def _sort_versions(deletion: Deletion, versions: list[Version], claims: list[Claims], with_champion: bool) -> None:
    """Into those that go and those that are spared."""
    for version in versions:
        is_protected = bool(version.aliases) and not with_champion
        if version.uri in deletion.named_versions:
            if is_protected:
                raise PlatformError(
                    f"{version.uri} is models:/{version.name}@{version.aliases[0]}. "
                    "Promote another version first, or add --with-champion."
                )
            deletion.versions.append(version)
        elif not deletion.is_whole_search:
            deletion.spared[version] = "it was not named"
        elif not version.model:
            deletion.spared[version] = _BY_HAND
        elif not any(each.has(version.model, version.choice) for each in claims):
            deletion.spared[version] = _BY_A_COPY
        elif is_protected:
            deletion.spared[version] = f"it is {' and '.join(version.aliases)}; --with-champion deletes it too"
        else:
            deletion.versions.append(version)
    if unfound := deletion.named_versions - {version.uri for version in deletion.versions}:
        raise PlatformError(f"the run that made {min(unfound)} is gone from MLflow; delete the version in MLflow's UI")


def _unneeded_files(deletion: Deletion, store: Store, parents: list[Any]) -> list[str]:
    """The folders of the versions that go, but for any that a spared version needs."""
    unneeded = []
    for source in sorted({version.source for version in deletion.versions}):
        is_in_run = any(source.startswith(f"{parent.info.artifact_uri}/models/") for parent in parents)
        is_needed = any(
            lies_in(store, each.source, source) or lies_in(store, source, each.source) for each in deletion.spared
        )
        if is_in_run and not is_needed:
            unneeded.append(source)
    return unneeded


def _child_runs(store: Store, client: MlflowClient, search_id: str) -> list[str]:
    if store.is_own:
        return child_runs(client, search_id)
    kinds = ("trial", "ablation")
    return [run.info.run_id for kind in kinds for run in _runs(client, search_id, kind, ViewType.ACTIVE_ONLY)]


def _runs(client: MlflowClient, search_id: str, kind: str, view: int) -> list[Any]:
    experiments = [each.experiment_id for each in all_pages(partial(client.search_experiments, ViewType.ALL))]
    query = f"tags.search_id = '{search_id}' AND tags.kind = '{kind}'"
    return list(all_pages(partial(client.search_runs, experiments, query, view)))
