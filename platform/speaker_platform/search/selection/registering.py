"""Writes a chosen model in its stored format, checks it, and registers it."""

from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.scratch import scratch_folder
from speaker_platform.search.fits import Fits
from speaker_platform.search.selection.testing import member_fits
from speaker_platform.search.selection.verifying import refuse_unless_as_scored
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_platform.tracking.lookup import versions_of
from speaker_platform.tracking.mirror import Mirror
from speaker_platform.tracking.packaging import package
from speaker_platform.tracking.registry import register
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.ensemble import Ensemble


def register_model(fits: Fits, model: events.Chosen, store: Store, mirror: Mirror) -> None:
    """Makes the model a version in the store, unless it is one already."""
    journal, record = fits.journal, fits.journal.record
    if record.registration_of(model.model) and mirror.with_runs(lambda runs: versions_of(runs.client, record, model)):
        return
    members = member_fits(fits, model)
    journal.doing("Registering the model")
    with scratch_folder(store.home.scratch) as scratch:
        ensemble = _write_ensemble(fits, model, members, scratch / "ensemble")
        package(
            scratch / "ensemble", ModelCard.of(journal.folder, record, model, ensemble), packaged := scratch / "model"
        )
        refuse_unless_as_scored(fits, model, packaged / INSIDE_PACKAGE)
        journal.append(mirror.with_runs(lambda runs: register(store, runs, record, model, packaged)))


def _write_ensemble(fits: Fits, model: events.Chosen, members: list[Fit], folder: Path) -> Ensemble:
    def stored(fit: Fit) -> tuple[ModelDescription, bytes]:
        if (weights := fits.weights(fit)) is None:
            raise PlatformError(f"{fits.journal.folder.fit(fit.name).weights} is damaged")
        return fits.description(fit), weights

    prepared, targets = fits.journal.record.prepared, fits.folds.targets(fits.folds.development)
    ensemble = Ensemble(
        targets={task: target for task, target in targets.items() if task in model.calibration},
        shares=[member.shares for member in model.members],
        calibration=model.calibration,
        synthetic=bool(prepared and prepared.synthetic),
    )
    ensemble.save(folder, map(stored, members))
    return ensemble
