"""When a search's winner becomes `champion`.

It does if it scores better on the same data or, where scores cannot be compared, if it had the larger corpus.
It never displaces a version that is pinned, or that predicts a task which it lacks.
"""

from pydantic import BaseModel, Field

from speaker_platform.corpora.text import counted
from speaker_platform.reports.rendering import format_metric
from speaker_trainers.tasks.objective import Objective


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
    corpus_speakers: int
    corpus_clips: int
    synthetic: bool
    unseen_speakers: bool
    # Whether its scores are known to be wrong. Not stored, but found from its files.
    misscored: bool = Field(default=False, exclude=True)

    @property
    def corpus_rank(self) -> tuple[bool, bool, bool, int, int]:
        """Higher for a larger corpus. No amount makes up for synthetic voices, wrong scores or shared speakers."""
        return not self.synthetic, not self.misscored, self.unseen_speakers, self.corpus_speakers, self.corpus_clips


def challenge(new: Standing, old: Standing, old_version: str) -> tuple[bool, str]:
    """Whether `new` takes over from a champion that is not pinned, and why."""
    champion = f"version {old_version}"
    if missing := sorted(set(old.tasks) - set(new.tasks)):
        return False, f"{champion} predicts {', '.join(missing)}, and the new model does not"
    if difference := _why_incomparable(new, old):
        wins = new.corpus_rank > old.corpus_rank
        return wins, f"the scores cannot be compared ({difference}), and {_compare_corpora(new, old, champion)}"
    # Of a cross-validated model and another, only the validation speakers were held out from both.
    kind = "held-out" if new.protocol == old.protocol else "validation"
    ours, theirs = (each.held_out if kind == "held-out" else each.validation for each in (new, old))
    wins = ours > theirs if Objective.named(new.objective).is_maximised else ours < theirs
    shown = [format_metric(new.objective, score) for score in (ours, theirs)]
    if shown[0] == shown[1] and ours != theirs:
        shown = [repr(ours), repr(theirs)]
    verdict = "better than" if wins else "no better than"
    return wins, f"the new model's {kind} {new.objective} of {shown[0]} is {verdict} {champion}'s {shown[1]}"


def _why_incomparable(new: Standing, old: Standing) -> str:
    if old.misscored:
        return "one of them is wrong"
    if set(new.tasks) != set(old.tasks):
        return "other tasks"
    if new.data != old.data:
        return "other clips, labels or split"
    return "another objective" if new.objective != old.objective else ""


def _compare_corpora(new: Standing, old: Standing, champion: str) -> str:
    if new.synthetic != old.synthetic:
        return f"{'the new model' if new.synthetic else champion} learned from synthetic voices"
    if old.misscored:
        return f"{champion}'s `normalize: speaker` was not scored one file at a time"
    if new.unseen_speakers != old.unseen_speakers:
        return f"{champion if new.unseen_speakers else 'the new model'} was scored on speakers that it trained on"
    ours, theirs = (
        f"{counted(each.corpus_speakers, 'speaker')} and {counted(each.corpus_clips, 'clip')}" for each in (new, old)
    )
    if new.corpus_rank == old.corpus_rank:
        return f"the new model's corpus is no larger: both have {ours} outside test"
    size = "larger" if new.corpus_rank > old.corpus_rank else "smaller"
    return f"the new model's corpus is {size}: {ours} outside test, against {champion}'s {theirs}"
