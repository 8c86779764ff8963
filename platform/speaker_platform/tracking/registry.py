"""Registering a model exactly once, and deciding whether it becomes the champion."""

import json
import shutil
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient

from speaker_platform.record import events
from speaker_platform.record.state import SearchRecord
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.champion import Standing, challenge, champion_of, is_pinned, pin, promote_for_search
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_platform.tracking.lookup import TRIALS_TAG, choice_digest, find_model, model_id, standing_of, versions_of
from speaker_platform.tracking.misscored import is_misscored
from speaker_platform.tracking.runs import SearchRuns
from speaker_platform.tracking.store import Store

# A version's tag with the tasks at which it is not shown to beat the baseline, as a JSON list. Format 1 lacks it.
UNPROVEN_TAG = "not_shown_to_beat_baseline"


def register(
    store: Store, runs: SearchRuns, record: SearchRecord, model: events.Chosen, package: Path
) -> events.Registered:
    """`package` is the model in MLflow's format. Safe to repeat after a crash at any point."""
    client, name, standing = runs.client, record.settings.model_name, _standing(record, model)
    with registry_lock(store):
        # Release 0.1.0 packaged models here, under this lock, and left the folder if it was killed.
        for members in list(store.home.mlflow.glob("tmp????????/ensemble/members")):
            shutil.rmtree(members.parent.parent, ignore_errors=True)
        if find_model(client, name) is None:
            client.create_registered_model(name)
        found = versions_of(client, record, model)
        created = found[0] if found else _create_version(runs, record, model, package)
        version = str(created.version)
        if not created.description:
            # It names the version, whose number is known only now.
            client.update_model_version(name, version, ModelCard.beside(package / INSIDE_PACKAGE).description(version))
        if model.role == "winner":
            champion, explanation = _contest(store, client, name, version, standing)
        else:
            champion, explanation = False, "only a search's winner can take its place"
    return events.Registered(model=model.model, version=version, champion=champion, explanation=explanation)


def claim_name(client: MlflowClient, name: str) -> None:
    """A write that fails if this user may not add versions of this model."""
    if find_model(client, name) is None:
        client.create_registered_model(name)
    client.set_registered_model_tag(name, "searched_by", "speaker-platform")


def registry_lock(store: Store) -> filelock.BaseFileLock:
    return store.lock("registry.lock")


def _create_version(runs: SearchRuns, record: SearchRecord, model: events.Chosen, package: Path) -> Any:
    client, card, choice = runs.client, ModelCard.beside(package / INSIDE_PACKAGE), choice_digest(model)
    place = f"models/{model.model}-{choice}"
    client.log_artifacts(runs.parent_id, str(package), place)
    tags = {
        "model_id": model_id(record, model),
        "choice": choice,
        "search": record.name,
        "role": model.role,
        TRIALS_TAG: ",".join(map(str, sorted({member.trial for member in model.members}))),
        "standing": _standing(record, model).model_dump_json(),
        "data": "synthetic" if card.synthetic else "real",
        UNPROVEN_TAG: json.dumps(card.unproven_tasks),
    }
    source = f"{client.get_run(runs.parent_id).info.artifact_uri}/{place}"
    name = record.settings.model_name
    return client.create_model_version(name, source, runs.parent_id, tags)


def _contest(store: Store, client: MlflowClient, name: str, version: str, standing: Standing) -> tuple[bool, str]:
    registered = client.get_registered_model(name)
    holder = champion_of(registered)
    if is_pinned(registered):
        # So that going back by hand to the search's own choice is a pin too.
        pin(client, name)
        return (
            holder == version,
            f"version {holder} was chosen by hand, and is pinned until `platform models unpin {name}`",
        )
    if holder is None or holder == version:
        wins, explanation = True, ""
    elif old := standing_of(held := client.get_model_version(name, holder)):
        old.misscored = is_misscored(store, client, held)
        wins, explanation = challenge(standing, old, holder)
    else:
        wins, explanation = False, f"no search made version {holder}, so the two cannot be compared"
    if wins:
        promote_for_search(client, name, version, holder)
    return wins, explanation


def _standing(record: SearchRecord, model: events.Chosen) -> Standing:
    prepared, objective = record.prepared, record.settings.objective.for_tasks(model.calibration).name
    assert prepared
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
