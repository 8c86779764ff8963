"""Tells a champion that a search chose from one that a person chose, which is pinned.

A tag of the registered model names the version that a search made champion. Any other holder was chosen by hand.
"""

from typing import Any

CHAMPION = "champion"
_TAG = "promoted_by_search"

# MLflow keeps no trace of an alias that was moved away and back. In a home's own database these triggers notice it:
# they clear the tag at every move, except while `promote_for_search` has two versions in it.
_CLEAR_TAG = f"""
    ON registered_model_aliases WHEN NEW.alias = '{CHAMPION}'
    BEGIN
        UPDATE registered_model_tags SET value = '' WHERE name = NEW.name AND key = '{_TAG}' AND value NOT LIKE '% %';
    END
"""
PIN_TRIGGERS = {
    "pin_when_champion_is_set": f"AFTER INSERT {_CLEAR_TAG}",
    "pin_when_champion_is_moved": f"AFTER UPDATE OF version {_CLEAR_TAG}",
}


def champion_of(registered: Any) -> str | None:
    holder = registered.aliases.get(CHAMPION)
    return None if holder is None else str(holder)


def is_pinned(registered: Any) -> bool:
    holder = champion_of(registered)
    return holder is not None and holder not in registered.tags.get(_TAG, "").split()


def pin(client: Any, name: str) -> None:
    client.set_registered_model_tag(name, _TAG, "")


def unpin(client: Any, name: str, holder: str) -> None:
    client.set_registered_model_tag(name, _TAG, holder)


def promote_for_search(client: Any, name: str, version: str, holder: str | None) -> None:
    # Both are named while the alias moves, so that a crash between the calls cannot look like a hand's work.
    client.set_registered_model_tag(name, _TAG, f"{holder or version} {version}")
    client.set_registered_model_alias(name, CHAMPION, version)
    unpin(client, name, version)
