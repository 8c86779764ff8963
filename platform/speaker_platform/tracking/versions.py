"""The registry as a user handles it: listing versions, and taking `champion` in hand or giving it back."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlflow import MlflowClient

from speaker_platform.errors import PlatformError
from speaker_platform.record.folder import check_name
from speaker_platform.tracking.champion import Standing
from speaker_platform.tracking.fetching import registry_uri
from speaker_platform.tracking.registry import CHAMPION, PROMOTED_BY_SEARCH, find_model, is_pinned, registry_lock
from speaker_platform.tracking.store import Store


def list_versions(store: Store) -> list[dict[str, Any]]:
    """Of the models that searches registered; a shared server may hold others."""
    with store.connected() as client:
        registered = {each.name: each for each in _all(client.search_registered_models)}
        versions = _all(partial(client.search_model_versions, "tags.model_id LIKE '%'"))
        rows = [_row(version, registered[version.name]) for version in versions]
    return sorted(rows, key=lambda row: (row["name"], -row["version"]))


def promote(store: Store, name: str, version: int) -> str | None:
    """Returns the version that was champion before."""
    with store.connected() as client, registry_lock(store):
        before = _registered(client, name).aliases.get(CHAMPION)
        client.set_registered_model_alias(name, CHAMPION, str(version))
        client.set_registered_model_tag(name, PROMOTED_BY_SEARCH, "")
    return before and str(before)


def unpin(store: Store, name: str) -> str:
    """Returns the champion's version, which stays until a search does better."""
    with store.connected() as client, registry_lock(store):
        if (holder := _registered(client, name).aliases.get(CHAMPION)) is None:
            raise PlatformError(f"{name} has no champion; the next search's model will be it")
        if "standing" not in client.get_model_version(name, holder).tags:
            raise PlatformError(f"no search made version {holder} of {name}, so none can be compared with it")
        client.set_registered_model_tag(name, PROMOTED_BY_SEARCH, str(holder))
    return str(holder)


def origin(store: Store, model: str) -> tuple[str, str, str]:
    """The name and ID of the search that made a registered model, and what its journal calls the model."""
    if not (parts := re.fullmatch(r"models:/([^@/]+)(?:@(.+)|/(\d+))", registry_uri(model))):
        raise PlatformError(f"{model} is not a search's name, models:/NAME/VERSION or models:/NAME@ALIAS")
    name, alias, number = parts.groups()
    with store.connected() as client:
        if find_model(client, name) is None:
            raise PlatformError(f"no search or model is named {name}; see `platform status` and `platform models`")
        version = client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
    if "model_id" not in version.tags:
        raise PlatformError(f"{model} was not made by a search")
    search_id, _, own_name = version.tags["model_id"].partition("/")
    return version.tags["search"], search_id, own_name


def _registered(client: MlflowClient, name: str) -> Any:
    if (registered := find_model(client, check_name("model name", name))) is None:
        raise PlatformError(f"there is no model named {name}; `platform models` lists them")
    return registered


def _all(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _row(version: Any, registered: Any) -> dict[str, Any]:
    standing = Standing.model_validate_json(version.tags["standing"])
    is_champion = str(registered.aliases.get(CHAMPION)) == str(version.version)
    return {
        "name": version.name,
        "version": int(version.version),
        "uri": f"models:/{version.name}/{version.version}",
        "champion": is_champion,
        "pinned": is_champion and is_pinned(registered),
        "search": version.tags["search"],
        "role": version.tags["role"],
        **standing.model_dump(include={"tasks", "objective", "held_out", "speakers", "synthetic", "unseen_speakers"}),
    }
