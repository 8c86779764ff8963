"""Which trials keep their weights. Any other can be trained again from its config and seed."""

from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked

# Per stage and family.
KEPT_WEIGHTS = 10


def outranked_by_ending(trial: TrialRecord, record: SearchRecord) -> list[TrialRecord]:
    """Whose weights can go now that `trial` has ended: its own, or those of the one that it pushed out of the best."""
    peers = ranked(
        each for each in record.trials.values() if each.family == trial.family and each.start.stage == trial.start.stage
    )
    surplus = peers[KEPT_WEIGHTS:]
    outranked = [trial] if trial in surplus else surplus[:1]
    in_models = {member.trial for model in record.models.values() for member in model.members}
    return [each for each in outranked if each.number not in in_models]


def delete_outranked_weights(ended: TrialRecord, record: SearchRecord, folder: SearchFolder) -> None:
    for trial in outranked_by_ending(ended, record):
        for path in folder.fit(trial.number):
            path.unlink(missing_ok=True)
