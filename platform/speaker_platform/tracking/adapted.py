"""Registers an adapted model: a run of its own, which holds its files, and a version."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path

from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.champion import Standing, champion_of, promote_for_search
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_platform.tracking.lookup import ADAPTED, ADAPTED_FROM_TAG, find_model
from speaker_platform.tracking.registry import UNPROVEN_TAG, registry_lock
from speaker_platform.tracking.store import Store

# The run's `kind`, beside a search's and a trial's.
ADAPTATION = "adaptation"


def register_adapted(store: Store, package: Path, standing: Standing, metrics: Mapping[str, float]) -> tuple[str, bool]:
    """Returns the version's number, and whether it is the champion.

    It is only if the model had none. Its scores are for other speech than the champion's, so they cannot be compared.
    """
    card = ModelCard.beside(package / INSIDE_PACKAGE)
    name, adapted, own_id = card.name, card.adaptations[-1], uuid.uuid4().hex
    with store.connected() as client:
        # Deleting finds a version's run by `search_id`.
        run_tags = {"kind": ADAPTATION, "search_id": own_id, ADAPTED_FROM_TAG: adapted.model}
        run_name = f"{name} adapted to {adapted.corpus}"
        run = client.create_run(store.experiment(client, name), tags=run_tags, run_name=run_name).info
        try:
            for key, value in adapted.model_dump(include={"corpus", "speakers", "clips", "unlabelled_clips"}).items():
                client.log_param(run.run_id, key, value)
            for key, value in metrics.items():
                client.log_metric(run.run_id, key, value)
            client.log_artifacts(run.run_id, str(package), f"models/{ADAPTED}")
        except BaseException:
            client.set_terminated(run.run_id, "FAILED")
            raise
        client.set_terminated(run.run_id)
        tags = {
            "model_id": f"{own_id}/{ADAPTED}",
            "choice": own_id[:8],
            "search": card.search,
            "role": ADAPTED,
            ADAPTED_FROM_TAG: adapted.model,
            "standing": standing.model_dump_json(),
            "data": "synthetic" if card.synthetic else "real",
            UNPROVEN_TAG: json.dumps(card.unproven_tasks),
        }
        with registry_lock(store):
            registered = find_model(client, name) or client.create_registered_model(name)
            source = f"{run.artifact_uri}/models/{ADAPTED}"
            version = str(client.create_model_version(name, source, run.run_id, tags).version)
            client.update_model_version(name, version, card.description(version))
            if is_champion := champion_of(registered) is None:
                promote_for_search(client, name, version, None)
    return version, is_champion
