"""The registry as a user handles it: listing versions, and taking `champion` in hand or giving it back."""

import json
from contextlib import ExitStack
from functools import partial
from typing import Any

from mlflow import MlflowClient, MlflowException

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import check_name
from speaker_platform.tracking import champion
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.champion import Standing
from speaker_platform.tracking.fetching import INSIDE_PACKAGE, local_copy
from speaker_platform.tracking.lookup import all_pages, find_model, standing_of
from speaker_platform.tracking.misscored import is_misscored
from speaker_platform.tracking.registry import UNPROVEN_TAG, registry_lock
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.ensemble import CARD_FILE


def list_versions(store: Store) -> list[dict[str, Any]]:
    """Of the models that searches registered; a shared server may hold others."""
    rows, registered = [], {}
    with store.connected(only_to_read=True) as client:
        for version in all_pages(partial(client.search_model_versions, "tags.standing LIKE '%'")):
            if standing := standing_of(version):
                if version.name not in registered:
                    registered[version.name] = client.get_registered_model(version.name)
                row = _row(version, standing, registered[version.name])
                row[UNPROVEN_TAG] = _unproven_tasks(store, client, version)
                row["misscored"] = is_misscored(store, client, version)
                rows.append(row)
    return sorted(rows, key=lambda row: (row["name"], -row["version"]))


def promote(store: Store, name: str, version: int) -> str | None:
    """Returns the version that was champion before."""
    with store.connected() as client, registry_lock(store):
        before = champion.champion_of(_registered(client, name))
        client.set_registered_model_alias(name, champion.CHAMPION, str(version))
        champion.pin(client, name)
    return before


def unpin(store: Store, name: str) -> str:
    """Returns the champion's version, which stays until a search does better."""
    with store.connected() as client, registry_lock(store):
        if (holder := champion.champion_of(_registered(client, name))) is None:
            raise PlatformError(f"{name} has no champion; the next search's model will be it")
        if standing_of(client.get_model_version(name, holder)) is None:
            raise PlatformError(f"no search made version {holder} of {name}, so none can be compared with it")
        champion.unpin(client, name, holder)
    return holder


def _registered(client: MlflowClient, name: str) -> Any:
    if (registered := find_model(client, check_name("model name", name))) is None:
        raise PlatformError(f"there is no model named {name}; `platform models` lists them")
    return registered


def _unproven_tasks(store: Store, client: MlflowClient, version: Any) -> list[str] | None:
    """From its tag, or for a version of format 1 from its card. None if that cannot be read."""
    try:
        if UNPROVEN_TAG in version.tags:
            return json.loads(version.tags[UNPROVEN_TAG])
        source = client.get_model_version_download_uri(version.name, version.version)
        with ExitStack() as downloads:
            card = local_copy(f"{source}/{INSIDE_PACKAGE}/{CARD_FILE}", store, downloads)
            return ModelCard.beside(card.parent).unproven_tasks
    except (MlflowException, PlatformError, OSError, ImportError, ValueError):
        return None


def _row(version: Any, standing: Standing, registered: Any) -> dict[str, Any]:
    is_champion = champion.champion_of(registered) == str(version.version)
    return {
        "name": version.name,
        "version": int(version.version),
        "uri": f"models:/{version.name}/{version.version}",
        "champion": is_champion,
        "pinned": is_champion and champion.is_pinned(registered),
        "search": version.tags["search"],
        "role": version.tags["role"],
        **standing.model_dump(include={"tasks", "objective", "held_out", "speakers", "synthetic", "unseen_speakers"}),
    }
