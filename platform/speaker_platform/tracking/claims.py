"""What a search's journal says is its own in MLflow. Damaged lines are passed over, so that it can still be deleted."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from speaker_platform.home import Home
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.tracking.lookup import choice_digest

_ABOUT_MODELS = (b'"event":"chosen"', b'"event":"registered"', b'"event":"unregistered"')


@dataclass
class Claims:
    """The models that a search has chosen, and which of them it believes to be registered."""

    model_name: str = ""
    # The digest of each one's choice, by the journal's name for the model.
    choices: dict[str, str] = field(default_factory=dict)
    registered: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, folder: SearchFolder) -> "Claims":
        claims = cls()
        with folder.journal.open("rb") as lines:
            with suppress(ValueError):
                claims.model_name = events.Created.model_validate_json(lines.readline()).settings.model_name
            for line in lines:
                if any(kind in line for kind in _ABOUT_MODELS):
                    with suppress(ValueError):
                        claims._apply(events.EVENT.validate_json(line))
        return claims

    def has(self, model: str, choice: str | None) -> bool:
        """A version of format 1 has no `choice`."""
        return model in self.choices and choice in (None, self.choices[model])

    def _apply(self, event: Any) -> None:
        match event:
            case events.Chosen():
                self.choices[event.model] = choice_digest(event)
            case events.Registered():
                self.registered.add(event.model)
            case events.Unregistered():
                self.registered.discard(event.model)


def search_id_of(folder: SearchFolder) -> str:
    """Empty if the journal's first line is damaged."""
    with folder.journal.open("rb") as file:
        try:
            return str(json.loads(file.readline())["id"])
        except (ValueError, KeyError, TypeError):
            return ""


def folders_with_id(home: Home, search_id: str) -> list[SearchFolder]:
    """There are several once a search's folder has been copied."""
    folders = sorted(SearchFolder.all(home), key=lambda folder: folder.name)
    return [folder for folder in folders if search_id_of(folder) == search_id]
