"""Finds every registered version that needs a search's runs or their files, however it was registered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient

from speaker_platform.tracking.artifacts import lies_in
from speaker_platform.tracking.lookup import all_pages, standing_of
from speaker_platform.tracking.store import Store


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
