"""Finding things in MLflow: registered models, the versions that searches made, and the searches behind them.

A version's tags tie it to its search: `model_id` is the search's ID and the journal's name for the model.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from speaker_platform.errors import PlatformError
from speaker_platform.files import digest
from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.tracking.champion import Standing

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A version's tag with the numbers of the trials that it is made of, such as "3,17". Format 1 lacks it.
TRIALS_TAG = "trials"
# The `role` of a version that `platform adapt` made, and its tag with the model that it was made from.
ADAPTED, ADAPTED_FROM_TAG = "adapted", "adapted_from"


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Every result of one of the client's `search_` methods."""
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def find_model(client: "MlflowClient", name: str) -> Any:
    """The registered model of this name, or None."""
    return _or_none(client.get_registered_model, name)


def find_version(client: "MlflowClient", name: str, number: str) -> Any:
    """That version of a registered model, or None."""
    return _or_none(client.get_model_version, name, number)


def searched_version(client: "MlflowClient", uri: str) -> Any:
    """The version that a `models:/` URI names, which a search must have made."""
    version = version_at(client, uri)
    if standing_of(version) is None:
        raise PlatformError(f"{uri} was not made by a search")
    return version


def version_at(client: "MlflowClient", uri: str) -> Any:
    """The version that a `models:/` URI names, by number, alias or `latest`."""
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    # MLflow's public functions would look the URI up in the process's global registry, whatever they are told.
    name_and_number = get_model_name_and_version(client, uri)
    return client.get_model_version(*name_and_number)


def version_uri(version: Any) -> str:
    return f"models:/{version.name}/{version.version}"


def standing_of(version: Any) -> Standing | None:
    """None unless a search registered it. A shared registry holds other people's versions, with any tags."""
    if not {"standing", "model_id", "search", "role"} <= version.tags.keys():
        return None
    try:
        return Standing.model_validate_json(version.tags["standing"])
    except ValidationError:
        return None


def model_id(record: SearchRecord, model: events.Chosen) -> str:
    return f"{record.created.id}/{model.model}"


def search_id_of_version(version: Any) -> str:
    return version.tags["model_id"].partition("/")[0]


def choice_digest(model: events.Chosen) -> str:
    """Tells apart the models to which two copies of one search, sharing a server, give the same name."""
    content = [[member.fit for member in model.members], model.held_out]
    return digest(json.dumps(content, sort_keys=True).encode())[:8]


def is_version_of(version: Any, record: SearchRecord, model: events.Chosen) -> bool:
    if version.tags["model_id"] != model_id(record, model):
        return False
    # Format 1 has no `choice`.
    return "choice" not in version.tags or version.tags["choice"] == choice_digest(model)


def versions_of(client: "MlflowClient", record: SearchRecord, model: events.Chosen) -> list[Any]:
    """The version that this store has of a chosen model, if any."""
    query = f"name = '{record.settings.model_name}' AND tags.model_id = '{model_id(record, model)}'"
    return [version for version in client.search_model_versions(query) if is_version_of(version, record, model)]


def versions_from_search(client: "MlflowClient", name: str) -> list[Any]:
    """What the searches of this name registered, oldest first. `name` must have passed `check_name`."""
    found = all_pages(partial(client.search_model_versions, f"tags.search = '{name}'"))
    return sorted(filter(standing_of, found), key=lambda version: version.creation_timestamp)


def _or_none(get: Callable[..., Any], *arguments: str) -> Any:
    from mlflow import MlflowException

    try:
        return get(*arguments)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
