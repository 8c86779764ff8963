"""Writes a chosen model in its stored format, checks it, and registers it."""

from pathlib import Path

import numpy as np

from speaker_platform.corpora.segments import Segment
from speaker_platform.errors import PlatformError
from speaker_platform.record import events
from speaker_platform.record.fits import Fit
from speaker_platform.scratch import scratch_folder
from speaker_platform.search.fits import Fits
from speaker_platform.search.selection.testing import member_fits
from speaker_platform.search.selection.training_speech import store_training_speech
from speaker_platform.search.selection.verifying import get_ready_to_verify, refuse_unless_as_scored
from speaker_platform.tracking.card import ModelCard
from speaker_platform.tracking.fetching import INSIDE_PACKAGE
from speaker_platform.tracking.lookup import versions_of
from speaker_platform.tracking.mirror import Mirror
from speaker_platform.tracking.packaging import package
from speaker_platform.tracking.registry import register
from speaker_platform.tracking.store import Store
from speaker_trainers.audio.decoding import decode
from speaker_trainers.audio.faults import UnusableAudio
from speaker_trainers.inference.description import ModelDescription, save_ensemble
from speaker_trainers.inference.ensemble import Ensemble

# The detector misses under 1% of clips of real speech. One that misses more of a sample is no judge of this corpus.
_CLIPS_TO_HEAR, _SECONDS_TO_HEAR, _LEAST_SHARE_WITH_SPEECH = 20, 20.0, 0.85


def register_model(fits: Fits, model: events.Chosen, store: Store, mirror: Mirror) -> None:
    """Makes the model a version in the store, unless it is one already."""
    journal, record = fits.journal, fits.journal.record
    if record.registration_of(model.model) and mirror.with_runs(lambda runs: versions_of(runs.client, record, model)):
        return
    members = member_fits(fits, model)
    journal.doing("Registering the model")
    get_ready_to_verify(fits, model)
    with scratch_folder(store.home.scratch) as scratch:
        ensemble = _write_ensemble(fits, model, members, scratch / "ensemble")
        packaged = scratch / "model"
        package(scratch / "ensemble", ModelCard.of(journal.folder, record, model, ensemble), packaged)
        refuse_unless_as_scored(fits, model, packaged / INSIDE_PACKAGE)
        journal.append(mirror.with_runs(lambda runs: register(store, runs, record, model, packaged)))


def _write_ensemble(fits: Fits, model: events.Chosen, members: list[Fit], folder: Path) -> Ensemble:
    def stored(fit: Fit) -> tuple[ModelDescription, bytes]:
        if (weights := fits.weights(fit)) is None:
            raise PlatformError(f"{fits.journal.folder.fit(fit.name).weights} is damaged")
        return fits.description(fit), weights

    prepared, targets = fits.journal.record.prepared, fits.folds.targets(fits.folds.development)
    config = fits.config(members[0])
    ensemble = Ensemble(
        targets={task: target for task, target in targets.items() if task in model.calibration},
        shares=[member.shares for member in model.members],
        calibration=model.calibration,
        synthetic=bool(prepared and prepared.synthetic),
        embedding_width=fits.features.tables[config.extractions()[0]].width if config.reads_embeddings else 0,
    )
    if not config.reads_embeddings and not _finds_speech_in_training_clips(ensemble, fits):
        ensemble = ensemble.model_copy(update={"needs_speech": False})
        fits.journal.note("The speech detector finds none in many training clips, so the model will refuse no sound.")
    save_ensemble(ensemble, folder, map(stored, members))
    store_training_speech(fits, model, folder)
    return ensemble


def _finds_speech_in_training_clips(ensemble: Ensemble, fits: Fits) -> bool:
    """False for a corpus of whispers, cries or tones, say, whose like the model would otherwise refuse."""
    rows = fits.folds.train
    sample = rows[np.unique(np.linspace(0, len(rows) - 1, _CLIPS_TO_HEAR).round().astype(int))]
    found = []
    for clip in fits.folds.recordings.iloc[sample].to_dict("records"):
        segment = Segment.of(clip)
        start = segment.start or 0.0
        end = start + min(clip["seconds"], _SECONDS_TO_HEAR)
        try:
            audio = decode(Path(clip["path"]), start=start, end=end, channel=segment.channel, may_end_early=True)
        except UnusableAudio:
            continue  # A long clip may begin with silence.
        found.append(ensemble.speech_in(audio).seconds > 0)
    return sum(found) >= _LEAST_SHARE_WITH_SPEECH * len(found)
