"""How users name a search, a trial or a model. Every command reads such a name with `resolve`.

MLflow takes seconds to import, so it is left alone when a search's own folder can answer.
"""

import os
import re
from pathlib import Path
from typing import Literal

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record.folder import check_name, is_valid_name
from speaker_platform.tracking import lookup
from speaker_platform.tracking.references import ModelReference, Reference, SearchReference, TrialReference, has_journal
from speaker_platform.tracking.store import Store

Wanted = Literal["search", "trial", "model", "either"]

_SEARCHES, _MODELS = "searches:/", "models:/"
_NUMBER = "[0-9]{1,9}"
_WHERE_TO_LOOK = "`platform status` lists the searches, and `platform models` the models"


def resolve(text: str, home: Home, *, wanted: Wanted = "search") -> Reference:
    """Finds what `text` names. docs/searching.md has the table of spellings.

    `wanted` is what the command works on; "either" is a search or a model. It only matters if a search and a model
    share a name. NAME is then the model if a model is wanted, and otherwise the search.
    """
    store = Store(home)
    if text.startswith(_SEARCHES):
        return _search_or_trial(text, store)
    if re.fullmatch(r"(runs:/)?[0-9a-f]{32}", text) and not (home.searches / text).exists():
        return _from_run(text, store)
    if ":/" in text:
        return ModelReference(text, store, _with_default_alias(text))
    if re.fullmatch(r"[^/@]+@[^/@]+", text) and not _is_model_folder(text):
        return ModelReference(text, store, _MODELS + text)

    name, _, number = text.partition("/")
    is_search = is_valid_name(name) and has_journal(home, name)
    if _is_model_folder(text) and (wanted == "model" or not is_search):
        return ModelReference(text, store, os.path.expanduser(text))  # noqa: PTH111
    if text.startswith((".", "/", "~")) or (number and not is_search and not number.isdecimal()):
        raise PlatformError(f"{text} is not a model's folder; {_WHERE_TO_LOOK}")
    check_name("search name", name)
    if is_search and wanted not in ("model", "either"):
        return _search_or_trial(text, store)
    if is_search and wanted == "either" and not number:
        return _search_or_trial(text, store)
    return _with_registry(text, store, is_search=is_search, wanted=wanted)


def _with_registry(text: str, store: Store, *, is_search: bool, wanted: Wanted) -> Reference:
    """NAME or NAME/NUMBER, where the answer depends on what the registry holds."""
    name, _, number = text.partition("/")
    try:
        is_model, is_search = _look_in_registry(name, number, store, is_search=is_search)
    except PlatformError as error:
        if is_search or wanted == "model":
            raise
        raise PlatformError(
            f"there is no search named {name} in {store.home.root}, and models cannot be looked up: {error}"
        ) from error
    if is_model and is_search and number:
        raise PlatformError(
            f"{text} is ambiguous: write {_SEARCHES}{text} for trial {number} of the search {name}, "
            f"or {_MODELS}{text} for version {number} of the model {name}"
        )
    if is_model:
        return ModelReference(text, store, _with_default_alias(_MODELS + text))
    if is_search:
        return _search_or_trial(text, store)
    hint = " The model comes before the files." if wanted == "model" and Path(text).is_file() else ""
    raise PlatformError(
        f"there is no search named {name} in {store.home.root}, and no model {text} in {store.public_uri}; "
        f"{_WHERE_TO_LOOK}.{hint}"
    )


def _look_in_registry(name: str, number: str, store: Store, *, is_search: bool) -> tuple[bool, bool]:
    """Whether there is such a model or version, and whether there is such a search, here or among the registry's."""
    if store.has_own_registry and not store.database.exists():
        # Opening it would create it.
        return False, is_search
    is_model = False
    with store.connected(only_to_read=True) as client:
        if not number:
            is_model = lookup.find_model(client, name) is not None
        elif re.fullmatch(_NUMBER, number):
            is_model = lookup.find_version(client, name, number) is not None
        if not is_search and (number or not is_model):
            is_search = bool(lookup.versions_from_search(client, name))
    return is_model, is_search


def _search_or_trial(text: str, store: Store) -> SearchReference:
    name, _, number = text.removeprefix(_SEARCHES).partition("/")
    check_name("search name", name)
    if not number:
        return SearchReference(text, store, name)
    if not re.fullmatch(_NUMBER, number):
        raise PlatformError(f"{name} has no trial {number!r}: a trial is named by its number, as in {name}/0")
    trial = TrialReference(text, store, name, number=int(number))
    if has_journal(store.home, name):
        # So that a trial which does not exist is refused even by a command that only needs its search.
        trial.trials()
    return trial


def _from_run(text: str, store: Store) -> SearchReference:
    with store.connected(only_to_read=True) as client:
        tags = client.get_run(text.removeprefix("runs:/")).data.tags
    if not {"search", "search_id"} <= tags.keys() or not is_valid_name(tags["search"]):
        raise PlatformError(f"run {text} was not made by a search")
    if "trial" in tags:
        return TrialReference(text, store, tags["search"], tags["search_id"], int(tags["trial"]))
    return SearchReference(text, store, tags["search"], tags["search_id"])


def _is_model_folder(text: str) -> bool:
    # Unlike pathlib, os.path does not raise for an unknown ~user or a name that is too long.
    return os.path.exists(f"{os.path.expanduser(text)}/MLmodel")  # noqa: PTH110, PTH111


def _with_default_alias(uri: str) -> str:
    """A model's name alone means its champion."""
    return f"{uri}@champion" if re.fullmatch(f"{_MODELS}[^@/]*", uri) else uri
