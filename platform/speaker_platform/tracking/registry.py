"""Registering a model exactly once, and finding a registered one."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.champion import Standing, challenge
from speaker_platform.tracking.packaging import package
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.ensemble import Ensemble

CHAMPION = "champion"
# The registered model's tag that names the version a search made champion. Any other was promoted by hand.
PROMOTED_BY_SEARCH = "promoted_by_search"
# What MLflow's tables hold.
_LONGEST_DESCRIPTION = 5000


def register(
    store: Store, runs: SearchRuns, record: SearchRecord, model: events.Chosen, write: Callable[[Path], None]
) -> events.Registered:
    """`write` fills a folder with the ensemble. Safe to repeat after a crash at any point."""
    client, name, key = runs.client, record.settings.model_name, _model_id(record, model)
    standing = _standing(record, model)
    with registry_lock(store):
        if find_model(client, name) is None:
            client.create_registered_model(name)
        found = versions_of(client, record, model)
        if not found:
            with tempfile.TemporaryDirectory(dir=store.home.mlflow) as scratch:
                write(ensemble := Path(scratch) / "ensemble")
                card = ModelCard.of(record, model, Ensemble.load(ensemble))
                package(ensemble, card, packaged := Path(scratch) / "model")
                client.log_artifacts(runs.parent_id, str(packaged), f"models/{model.model}")
            source = f"{client.get_run(runs.parent_id).info.artifact_uri}/models/{model.model}"
            tags = {"model_id": key, "search": record.name, "role": model.role, "standing": standing.model_dump_json()}
            tags["data"] = "synthetic" if standing.synthetic else "real"
            found = [client.create_model_version(name, source, runs.parent_id, tags, description=_description(card))]
        version = str(found[0].version)
        champion, explanation = _contest(client, name, version, standing) if model.role == "winner" else (False, "")
    return events.Registered(model=model.model, version=version, champion=champion, explanation=explanation)


def registry_lock(store: Store) -> filelock.BaseFileLock:
    return filelock.FileLock(store.home.mlflow / "registry.lock")


def is_pinned(registered: Any) -> bool:
    holder = registered.aliases.get(CHAMPION)
    return holder is not None and str(holder) not in registered.tags.get(PROMOTED_BY_SEARCH, "").split()


def versions_of(client: MlflowClient, record: SearchRecord, model: events.Chosen) -> list[Any]:
    """The version that this store has of a chosen model, if any."""
    query = f"name = '{record.settings.model_name}' AND tags.model_id = '{_model_id(record, model)}'"
    return client.search_model_versions(query)


def _model_id(record: SearchRecord, model: events.Chosen) -> str:
    return f"{record.created.id}/{model.model}"


def find_model(client: MlflowClient, name: str) -> Any:
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _contest(client: MlflowClient, name: str, version: str, standing: Standing) -> tuple[bool, str]:
    registered = client.get_registered_model(name)
    holder = str(registered.aliases.get(CHAMPION, version))
    wins, explanation = True, ""
    if holder != version:
        stored = client.get_model_version(name, holder).tags.get("standing")
        if by_hand := is_pinned(registered):
            # So that going back by hand to the search's own choice is a pin too.
            client.set_registered_model_tag(name, PROMOTED_BY_SEARCH, "")
        old = Standing.model_validate_json(stored) if stored else None
        wins, explanation = challenge(standing, old, holder, promoted_by_hand=by_hand)
    if wins:
        # Both are marked while the alias moves, so that a crash between the calls cannot look like a hand's work.
        client.set_registered_model_tag(name, PROMOTED_BY_SEARCH, f"{holder} {version}")
        client.set_registered_model_alias(name, CHAMPION, version)
        client.set_registered_model_tag(name, PROMOTED_BY_SEARCH, version)
    return wins, explanation


def _description(card: ModelCard) -> str:
    text = card.markdown()
    if len(text) <= _LONGEST_DESCRIPTION:
        return text
    return text[: _LONGEST_DESCRIPTION - 100].rpartition("\n## ")[0] + "\nThe rest is in the model's MODEL_CARD.md."


def _standing(record: SearchRecord, model: events.Chosen) -> Standing:
    prepared, objective = record.prepared, record.settings.objective
    assert prepared
    objective = objective if objective in model.held_out else "relative_error"
    return Standing(
        data=prepared.data_fingerprint,
        tasks=list(model.calibration),
        objective=objective,
        protocol=model.protocol,
        held_out=model.held_out[objective],
        validation=model.validation[objective],
        speakers=model.training_speakers,
        corpus_speakers=prepared.speakers["train"] + prepared.speakers["validation"],
        corpus_clips=prepared.clips["train"] + prepared.clips["validation"],
        synthetic=prepared.synthetic,
        unseen_speakers=prepared.unseen_speakers,
    )
