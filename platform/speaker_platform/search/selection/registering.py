"""Writes a chosen model in its stored format and registers it."""

from pathlib import Path

from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.search.fits import Fit, Fits
from speaker_platform.search.selection.testing import member_fits
from speaker_platform.tracking.mirror import Mirror
from speaker_platform.tracking.registry import register, versions_of
from speaker_platform.tracking.store import Store
from speaker_trainers.inference.description import ModelDescription
from speaker_trainers.inference.ensemble import Ensemble


def register_model(fits: Fits, model: events.Chosen, store: Store, mirror: Mirror) -> None:
    """Unless this store has it already."""
    record = fits.journal.record
    if record.registration_of(model.model) and mirror.with_runs(lambda runs: versions_of(runs.client, record, model)):
        return
    members = member_fits(fits, model)
    targets = fits.folds.targets(fits.folds.development)

    def stored(fit: Fit) -> tuple[ModelDescription, bytes]:
        if (weights := fits.weights(fit)) is None:
            raise PlatformError(f"{fits.journal.folder.fit(fit.name).weights} is damaged")
        return fits.description(fit), weights

    def write(folder: Path) -> None:
        Ensemble(
            targets={task: target for task, target in targets.items() if task in model.calibration},
            shares=[member.shares for member in model.members],
            calibration=model.calibration,
            synthetic=bool(record.prepared and record.prepared.synthetic),
        ).save(folder, map(stored, members))

    fits.journal.doing("Registering the model")
    fits.journal.append(mirror.with_runs(lambda runs: register(store, runs, record, model, write)))
