"""When a new version becomes `champion`."""

from pydantic import BaseModel

from speaker_trainers.tasks.objective import is_maximised


class Standing(BaseModel):
    """What a version is compared on. Stored as one of its tags."""

    data: str
    tasks: list[str]
    objective: str
    protocol: str
    held_out: float
    validation: float
    # Those that it learned from.
    speakers: int
    # Outside the test split, whether or not it was refitted on all of them.
    corpus_speakers: int = 0
    corpus_clips: int = 0
    synthetic: bool
    unseen_speakers: bool


def challenge(new: Standing, old: Standing | None, old_version: str, *, promoted_by_hand: bool) -> tuple[bool, str]:
    """Whether `new` takes over from the champion, and why."""
    if promoted_by_hand or old is None:
        return False, f"version {old_version} was promoted by hand, and stays until `platform models unpin`"
    if (new.data, set(new.tasks), new.objective) == (old.data, set(old.tasks), old.objective):
        if new.protocol == "validation" != old.protocol:
            # The best of many trials on a few speakers is partly luck, which cross-validation takes out.
            return False, f"version {old_version} was cross-validated, and this one was not"
        ours, theirs = (
            (new.held_out, old.held_out) if new.protocol == old.protocol else (new.validation, old.validation)
        )
        better = ours > theirs if is_maximised(new.objective) else ours < theirs
        return better, f"its held-out {new.objective} is {ours:.4g}, against {theirs:.4g} for version {old_version}"
    if missing := sorted(set(old.tasks) - set(new.tasks)):
        return False, f"version {old_version} also predicts {', '.join(missing)}"
    if new.synthetic != old.synthetic:
        return old.synthetic, f"{f'version {old_version}' if old.synthetic else 'it'} learned from synthetic voices"
    if new.unseen_speakers != old.unseen_speakers:
        seen = "it" if old.unseen_speakers else f"version {old_version}"
        return new.unseen_speakers, f"{seen} was scored on speakers that it trained on"
    if new.corpus_speakers == old.corpus_speakers and new.corpus_clips != old.corpus_clips:
        # A sample made with --max-clips-per-speaker has every speaker.
        reason = f"it had {new.corpus_clips} clips, and version {old_version} {old.corpus_clips} of as many speakers"
        return new.corpus_clips > old.corpus_clips, reason
    reason = f"it learned from {new.speakers} speakers, and version {old_version} from {old.speakers}"
    return new.speakers > old.speakers, reason
