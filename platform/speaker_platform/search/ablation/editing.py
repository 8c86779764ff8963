"""Changes one setting of a trial's config, and nothing else that can stay as it is."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from speaker_platform.record.effects import Value
from speaker_platform.record.naming import parameters
from speaker_platform.record.state import TrialRecord
from speaker_platform.spaces.distributions import Fixed, boundary_values
from speaker_platform.spaces.space import FieldPath, Scope, draw
from speaker_trainers.config import TrialConfig
from speaker_trainers.features.encoder_files import EncoderFiles
from speaker_trainers.features.pretrained import WeightsUnavailable

# Its values are the tasks to train: one, or several joined by +.
TASKS = "tasks"
# Fields of `features` that count an encoder's layers. Training reads a number past the last layer as the last.
_LAYER_FIELDS = ("depth", "first_layer", "layer")


class CannotChange(Exception):
    """Says why a config cannot take a value."""


class Editor:
    """Knows a search's settings by their names in MLflow, and the values that its trials gave them."""

    def __init__(self, trials: Iterable[TrialRecord]) -> None:
        """`trials` come best first, and have valid configs."""
        self._configs = {trial: trial.config.model_dump(mode="json") for trial in dict.fromkeys(trials)}
        self.settings = {trial: parameters(config) for trial, config in self._configs.items()}
        self.paths: dict[str, FieldPath] = {}
        for trial, config in self._configs.items():
            if self.settings[trial].keys() - self.paths.keys() - {TASKS}:
                self.paths |= {name: path for name, path in parameters(_paths_of(config)).items() if name != TASKS}

    def tried(self, setting: str, trials: Iterable[TrialRecord]) -> list[Value]:
        values = (self.settings[trial].get(setting) for trial in trials)
        return list(dict.fromkeys(value for value in values if isinstance(value, Value)))

    def can_take(self, config: TrialConfig, setting: str, value: Value) -> bool:
        try:
            self.changed(config, setting, value)
        except CannotChange:
            return False
        return True

    def changed(self, config: TrialConfig, setting: str, value: Value) -> TrialConfig:
        """A field that only the new value has, such as an LSTM's, is lent by the best trial with that value."""
        own = config.model_dump(mode="json")
        tasks, scopes = list(config.tasks), [Scope.of_config(own)]
        if setting == TASKS:
            wanted = str(value).split("+")
            if not set(wanted) <= set(tasks):
                raise CannotChange(f"expected one of {', '.join(tasks)}, or several joined by +")
            tasks = [task for task in tasks if task in wanted]
        elif value != setting_of(config, setting):
            path = self.paths[setting]
            if lender := next((trial for trial, each in self.settings.items() if each.get(setting) == value), None):
                lent = self._configs[lender][path[0]]
                scopes.insert(0, Scope.of_config({path[0]: lent}))
                if path == ("features", "encoder"):
                    scopes.append(Scope.of_config({"features": _layers_to_borrow(own["features"], lent)}))
            scopes.append(Scope({path: Fixed(value, 0)}))
        try:
            # Every field is fixed, so nothing is chosen. Drawing drops the fields that the change leaves unused.
            changed = TrialConfig.model_validate(draw(scopes, tasks, boundary_values).config)
        except ValidationError as error:
            raise CannotChange(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        dumped = changed.model_dump(mode="json")
        if setting not in parameters(dumped):
            raise CannotChange("with this value the setting has no effect")
        _check_layers(own["features"], dumped["features"])
        return changed


def fold_config(trial: TrialRecord) -> TrialConfig:
    """It trains for a fixed number of epochs, so that no epoch is chosen on the clips that score it."""
    config = trial.config_for_refit()
    training = config.training.model_copy(update={"keep": "last", "early_stopping": 0})
    return TrialConfig.model_validate(config.model_copy(update={"training": training}).model_dump(mode="json"))


def setting_of(config: TrialConfig, setting: str) -> Value:
    value = parameters(config.model_dump(mode="json"))[setting]
    return value if isinstance(value, Value) else str(value)


def _paths_of(tree: Mapping[str, Any], prefix: FieldPath = ()) -> dict[str, Any]:
    """The same tree, with each value replaced by its path."""
    return {
        key: _paths_of(value, (*prefix, key)) if isinstance(value, Mapping) else (*prefix, key)
        for key, value in tree.items()
    }


def _layers_to_borrow(own: Mapping[str, Any], lent: Mapping[str, Any]) -> dict[str, int]:
    """With another encoder comes the depth that the search cut it to, and its layer if it lacks the trial's own."""
    if "depth" not in lent:
        return {}
    last = _layers_read(lent)["depth"]
    return {name: lent[name] for name in _LAYER_FIELDS if name in lent and (name == "depth" or own.get(name, 0) > last)}


def _check_layers(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """A row must not name a layer that never ran, nor compare a network with itself."""
    is_same_encoder = before.get("encoder") == after.get("encoder")
    new = [name for name in _LAYER_FIELDS if name in after and (after[name] != before.get(name) or not is_same_encoder)]
    if not new:
        return
    read = _layers_read(after)
    for name in new:
        if after[name] > read[name]:
            raise CannotChange(f"{after['encoder']} has no layer {after[name]} here: its last is {read['depth']}")
    if is_same_encoder and read == _layers_read(before):
        raise CannotChange("that reads the same layers as the trial does")


def _layers_read(features: Mapping[str, Any]) -> dict[str, int]:
    """The layer fields as training reads them."""
    layers = _count_layers(features["encoder"])
    depth = min(features["depth"] or layers, layers)
    return {name: min(features[name], depth) for name in _LAYER_FIELDS if name in features} | {"depth": depth}


@cache
def _count_layers(encoder: str) -> int:
    try:
        return EncoderFiles(encoder).depth
    except WeightsUnavailable as error:
        raise CannotChange(str(error)) from error
