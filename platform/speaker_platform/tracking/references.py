"""A search, a trial or a model that a user named, and how each stands in for the others. `resolving` makes these."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from speaker_platform.errors import PlatformError
from speaker_platform.home import Home
from speaker_platform.record import events
from speaker_platform.record.folder import SearchFolder
from speaker_platform.record.journal import JournalReader
from speaker_platform.record.state import SearchRecord, TrialRecord, ranked
from speaker_platform.tracking import lookup
from speaker_platform.tracking.claims import folders_with_id
from speaker_platform.tracking.store import Store


@dataclass(frozen=True)
class Reference(ABC):
    """A search, a trial or a model that a user named. Each can stand in for the other two.

    A conversion that is not possible raises a PlatformError that says what to do.
    """

    # As it was typed.
    text: str
    store: Store

    @property
    @abstractmethod
    def folder(self) -> SearchFolder:
        """The search itself, or the one that made this trial or model. It must be in this home."""

    @abstractmethod
    def trials(self) -> list[TrialRecord]:
        """Best first: a search's trials that can win, a model's members, or the one trial."""

    @abstractmethod
    def model(self) -> events.Chosen:
        """The journal's entry for a search's winner, for the model made of one trial, or for the model itself."""

    @abstractmethod
    def version_uri(self) -> str:
        """The `models:/` URI of that model. For a search or a trial, it is found even without the journal."""

    def model_location(self) -> str:
        """The URI or folder to load that model from, for `fetching.model_folder`."""
        return self.version_uri()

    @cached_property
    def record(self) -> SearchRecord:
        return JournalReader(self.folder).read()

    def best_trial(self) -> TrialRecord:
        trials = self.trials()
        if not trials:
            raise PlatformError(f"{self.folder.name} has no finished trial; see `platform status {self.folder.name}`")
        return trials[0]

    def _registered_uri(self, remedy: str = "") -> str:
        model = self.model()
        with self.store.connected(only_to_read=True) as client:
            versions = lookup.versions_of(client, self.record, model)
        if not versions:
            raise self._not_registered(remedy)
        return lookup.version_uri(versions[0])

    def _not_registered(self, remedy: str) -> PlatformError:
        return PlatformError(f"{self.text} has no registered model in {self.store.public_uri}. {remedy}".strip())


@dataclass(frozen=True)
class SearchReference(Reference):
    """A whole search. Its trial is its best one, and its model is its latest winner."""

    name: str
    # Known if the search was found through MLflow. It tells the search from others that have had its name.
    search_id: str = ""

    @cached_property
    def folder(self) -> SearchFolder:
        if self.search_id:
            return _folder_of(self, self.name, self.search_id)
        return SearchFolder.existing(self.store.home, self.name)

    def trials(self) -> list[TrialRecord]:
        return self.record.contenders()

    def model(self) -> events.Chosen:
        winner = self.record.winner()
        if winner is None:
            raise PlatformError(f"the search {self.name} has no model yet; see `platform status {self.name}`")
        return winner

    def version_uri(self) -> str:
        if self._is_in_this_home():
            return self._registered_uri(self._remedy())
        # It ran elsewhere, such as on a cluster's head, so only the registry knows its models.
        with self.store.connected(only_to_read=True) as client:
            versions = [each for each in lookup.versions_from_search(client, self.name) if self._owns(each)]
        if not versions:
            raise self._not_registered(self._remedy())
        return lookup.version_uri(versions[-1])

    def _is_in_this_home(self) -> bool:
        if self.search_id:
            return bool(folders_with_id(self.store.home, self.search_id))
        return has_journal(self.store.home, self.name)

    def _owns(self, version: Any) -> bool:
        if self.search_id and lookup.search_id_of_version(version) != self.search_id:
            return False
        return self._is_its_model(version)

    def _is_its_model(self, version: Any) -> bool:
        return version.tags["role"] == "winner"

    def _remedy(self) -> str:
        return f"Resuming the search registers its winner; see `platform status {self.name}`."


@dataclass(frozen=True)
class TrialReference(SearchReference):
    """One trial of a search. It has a model once it has been registered, alone or as the search's winner."""

    number: int = 0

    def trials(self) -> list[TrialRecord]:
        if self.number not in self.record.trials:
            count = len(self.record.trials)
            raise PlatformError(f"{self.name} has no trial {self.number}: its {count} trials are numbered from 0")
        return [self.record.trials[self.number]]

    def model(self) -> events.Chosen:
        number = self.best_trial().number
        for model in reversed(self.record.models.values()):
            if {member.trial for member in model.members} == {number} and self.record.registration_of(model.model):
                return model
        raise PlatformError(f"trial {number} of {self.name} is not a registered model. {self._remedy()}")

    def _is_its_model(self, version: Any) -> bool:
        return version.tags.get(lookup.TRIALS_TAG) == str(self.number)

    def _remedy(self) -> str:
        return f"To make it one: platform register {self.name}/{self.number}"


@dataclass(frozen=True)
class ModelReference(Reference):
    """A model: a version in the registry, a folder in MLflow's format, or the URI of such a folder."""

    location: str

    @property
    def is_version(self) -> bool:
        return self.location.startswith("models:/")

    @cached_property
    def version(self) -> Any:
        """MLflow's `ModelVersion`, which a search must have made."""
        if not self.is_version:
            raise PlatformError(f"{self.text} is not a version in the registry; `platform models` lists them")
        with self.store.connected(only_to_read=True) as client:
            return lookup.searched_version(client, self.location)

    @cached_property
    def folder(self) -> SearchFolder:
        if self.is_version:
            if self.version.tags["role"] == lookup.ADAPTED:
                origin = self.version.tags[lookup.ADAPTED_FROM_TAG]
                raise PlatformError(f"{self.text} was made by `platform adapt`, so it has no search; name {origin}")
            return _folder_of(self, self.version.tags["search"], lookup.search_id_of_version(self.version))
        search, _ = self._stored_origin
        if not has_journal(self.store.home, search):
            raise _not_in_this_home(self, search)
        return SearchFolder.named(self.store.home, search)

    def trials(self) -> list[TrialRecord]:
        numbers = {member.trial for member in self.model().members}
        members = [self.record.trials[number] for number in sorted(numbers)]
        # A trial that was pruned has no rank, but can still be registered.
        return ranked(members) or members

    def model(self) -> events.Chosen:
        for model in reversed(self.record.models.values()):
            if self.is_version:
                is_this_one = lookup.is_version_of(self.version, self.record, model)
            else:
                is_this_one = model.calibration == self._stored_origin[1]
            if is_this_one:
                return model
        raise _not_in_this_home(self, self.folder.name)

    def version_uri(self) -> str:
        return self.location if self.is_version else self._registered_uri()

    def model_location(self) -> str:
        return self.location

    @cached_property
    def _stored_origin(self) -> tuple[str, Any]:
        """The name of the search on a folder's card, and its calibration, which no other model of that search has."""
        from speaker_platform.tracking.card import ModelCard
        from speaker_platform.tracking.fetching import model_folder
        from speaker_trainers.inference.ensemble import ENSEMBLE_FILE

        with model_folder(self.location, self.store) as folder:
            try:
                calibration = json.loads((folder / ENSEMBLE_FILE).read_bytes())["calibration"]
            except (ValueError, KeyError, TypeError) as error:
                raise PlatformError(f"{folder / ENSEMBLE_FILE} is damaged") from error
            return ModelCard.beside(folder).search, calibration


def _folder_of(reference: Reference, name: str, search_id: str) -> SearchFolder:
    """Goes by the ID, since a search's folder may have been renamed, or its name given to another search."""
    folders = folders_with_id(reference.store.home, search_id)
    if not folders:
        raise _not_in_this_home(reference, name)
    return next((folder for folder in folders if folder.name == name), folders[0])


def _not_in_this_home(reference: Reference, search: str) -> PlatformError:
    home = reference.store.home
    return PlatformError(f"{reference.text} came from the search {search}, whose journal is not in {home.root}")


def has_journal(home: Home, name: str) -> bool:
    return SearchFolder.named(home, name).journal.exists()
