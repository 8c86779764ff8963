"""Which version of a model is `champion`.

A search's winner takes the alias if it scores better on the same data or, where scores cannot be compared, if it had
the larger corpus. It never displaces a version that predicts a task which it lacks, or one that is pinned.

A champion is pinned if a person chose it. A tag of the registered model names the version that a search made champion,
so any other holder of the alias was chosen by hand.
"""

from typing import Any

from pydantic import BaseModel, Field

from speaker_platform.corpora.text import counted
from speaker_platform.reports.rendering import format_metric
from speaker_trainers.tasks.objective import Objective

CHAMPION = "champion"
_SEARCH_TAG = "promoted_by_search"

# MLflow keeps no trace of an alias that was moved away and back. In a home's own database these triggers notice it:
# they clear the tag at every move, except while `promote_for_search` has two versions in it.
_CLEAR_TAG = f"""
    ON registered_model_aliases WHEN NEW.alias = '{CHAMPION}'
    BEGIN
        UPDATE registered_model_tags SET value = ''
        WHERE name = NEW.name AND key = '{_SEARCH_TAG}' AND value NOT LIKE '% %';
    END
"""
PIN_TRIGGERS = {
    "pin_when_champion_is_set": f"AFTER INSERT {_CLEAR_TAG}",
    "pin_when_champion_is_moved": f"AFTER UPDATE OF version {_CLEAR_TAG}",
}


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
    if kind == "held-out":
        ours, theirs = new.held_out, old.held_out
    else:
        ours, theirs = new.validation, old.validation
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


def champion_of(registered: Any) -> str | None:
    """The version that holds the alias, given MLflow's registered model."""
    holder = registered.aliases.get(CHAMPION)
    return None if holder is None else str(holder)


def is_pinned(registered: Any) -> bool:
    holder = champion_of(registered)
    return holder is not None and holder not in registered.tags.get(_SEARCH_TAG, "").split()


def pin(client: Any, name: str) -> None:
    client.set_registered_model_tag(name, _SEARCH_TAG, "")


def unpin(client: Any, name: str, holder: str) -> None:
    client.set_registered_model_tag(name, _SEARCH_TAG, holder)


def promote_for_search(client: Any, name: str, version: str, holder: str | None) -> None:
    # Both are named while the alias moves, so that a crash between the calls cannot look like a hand's work.
    client.set_registered_model_tag(name, _SEARCH_TAG, f"{holder or version} {version}")
    client.set_registered_model_alias(name, CHAMPION, version)
    unpin(client, name, version)
